"""The two quantisation schemes, with everything that differs between them."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, final

import numpy as np

from pscmia._arrays import Array, full_scale
from pscmia.models.int8 import Scale


@final
@dataclass(frozen=True)
class BitNetScheme:
    """BitNetMCU's: no bias, 32-bit logits, and each record scaled to a largest magnitude of 127."""

    name: ClassVar = "bitnet"
    output_type: ClassVar[type[np.signedinteger[Any]]] = np.int32
    normalises_each_record: ClassVar = True

    def input_codes(self, values: Array) -> Array:
        """Return the int8 inputs for records of real `values`."""
        return full_scale(values)


@final
@dataclass(frozen=True)
class Int8Scheme:
    """TFLite's: biases and int8 activations, with one fixed `input_scale` for all records."""

    input_scale: Scale
    name: ClassVar = "int8"
    output_type: ClassVar[type[np.signedinteger[Any]]] = np.int8
    normalises_each_record: ClassVar = False

    def input_codes(self, values: Array) -> Array:
        """Return the int8 inputs for records of real `values`."""
        return self.input_scale.codes(values)


Scheme: TypeAlias = BitNetScheme | Int8Scheme
