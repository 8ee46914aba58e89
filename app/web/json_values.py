"""Counts a JSON text's values as it arrives, since parsing millions of tiny ones would stall the process."""


class ValueCounter:
    """Every value but the outermost follows a comma or an opening bracket, so it counts those."""

    def __init__(self) -> None:
        self.count = 0
        self._is_in_string = False
        self._open_escape = b""

    def feed(self, part: bytes) -> None:
        text = (self._open_escape + part).replace(b"\\\\", b"")
        self._open_escape = b"\\" if text.endswith(b"\\") else b""
        pieces = text.replace(b'\\"', b"").split(b'"')
        structure = b"".join(pieces[self._is_in_string :: 2])
        self._is_in_string ^= len(pieces) % 2 == 0
        self.count += sum(map(structure.count, b",[{"))
