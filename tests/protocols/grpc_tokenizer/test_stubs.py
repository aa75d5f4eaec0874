from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from grpc_tools import protoc

from gateway.protocols.grpc_tokenizer import tokenizer_pb2
from tests.support.needs import ROOT


def test_the_stubs_were_generated_from_the_current_proto(tmp_path):
    output, proto = tmp_path / "descriptors", ROOT / tokenizer_pb2.DESCRIPTOR.name
    assert protoc.main(["protoc", f"-I{ROOT}", f"--descriptor_set_out={output}", str(proto)]) == 0

    (compiled,) = FileDescriptorSet.FromString(output.read_bytes()).file
    for message in compiled.message_type:
        for kind in (message, *message.nested_type):
            for field in kind.field:
                field.ClearField("json_name")  # Stubs leave it for the runtime to derive.
    assert compiled == FileDescriptorProto.FromString(tokenizer_pb2.DESCRIPTOR.serialized_pb)


def test_the_stubs_demand_no_particular_protobuf_runtime():
    assert "runtime_version" not in Path(tokenizer_pb2.__file__).read_text()
