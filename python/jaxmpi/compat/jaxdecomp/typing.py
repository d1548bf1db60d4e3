"""The names that jaxDecomp gives to its arguments' types."""

GdimsType = tuple[int, int, int]
TransposablePdimsType = tuple[int, int, int]
PdimsType = tuple[int, int]
HaloExtentType = tuple[int, int]
Periodicity = tuple[bool, bool]
