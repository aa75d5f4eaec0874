#!/bin/sh
# Regenerates the stubs. A newer protoc writes stubs that refuse every older protobuf runtime.
set -eu
cd "$(dirname "$0")/../../.."
stem=gateway/protocols/grpc_tokenizer/tokenizer
uv run --no-project --python 3.11 --with grpcio-tools==1.64.1 \
  python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. "$stem.proto"
for file in "${stem}_pb2.py" "${stem}_pb2.pyi"; do
  generated=$(grep -v '^# -\*- coding' "$file")
  printf '# ruff: noqa\n# fmt: off\n# mypy: ignore-errors\n%s\n' "$generated" >"$file"
done
