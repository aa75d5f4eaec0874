"""A file of a multipart body."""


class Upload:
    """Its content stays in the request's buffer. As JSON, such as in a span, it is only described."""

    __slots__ = ("content_type", "filename", "pieces", "size")

    def __init__(self, filename: bytes, content_type: bytes, pieces: list[memoryview]) -> None:
        self.filename, self.content_type, self.pieces = filename, content_type, pieces
        self.size = sum(map(len, pieces))

    def describe(self) -> dict[str, str | int]:
        return {"content_type": self.content_type.decode(errors="replace"), "bytes": self.size}
