"""A model's step for other programs: as an ONNX file, as a CasADi function, and as C."""
