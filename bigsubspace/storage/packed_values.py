"""Values that xarray stores in another form: scaled integers, codes for gaps, dates as counts."""

import base64
import struct
from dataclasses import dataclass

import numpy as np
import zarr

from bigsubspace.errors import InputError

_SCALES = ("scale_factor", "add_offset")
_GAPS = ("_FillValue", "missing_value")


@dataclass(frozen=True)
class Packing:
    """The attributes, of the CF conventions, that say how to read an array's values."""

    attributes: dict[str, object]

    @classmethod
    def of(cls, array: zarr.Array) -> "Packing | None":
        """The packing of an array; None if its values are to be taken as stored."""
        if array.dtype.kind not in "iuf":
            return None
        given = dict(array.attrs)
        found: dict = {key: given[key] for key in (*_SCALES, *_GAPS, "_Unsigned") if key in given}
        is_typed = str(given.get("dtype")).startswith(("bool", "timedelta"))
        if is_typed or " since " in str(given.get("units")):
            found |= {key: given[key] for key in ("dtype", "units", "calendar") if key in given}
        # Zarr 2 keeps the code for a gap as the fill value. But 0 is also what zarr itself
        # puts there, and in plain pixels it means black.
        is_old = "_ARRAY_DIMENSIONS" in given and array.metadata.zarr_format == 2
        if is_old and array.fill_value is not None and (array.fill_value != 0 or found):
            found.setdefault("_FillValue", array.fill_value)
        if isinstance(code := found.get("_FillValue"), str):
            found["_FillValue"] = _float_of(code)
        # NaN needs no decoding, which spares most arrays of floats.
        found = {key: value for key, value in found.items() if value is not None and value == value}
        return cls(found) if found else None

    def unpack(self, values: np.ndarray, location: str) -> np.ndarray:
        """The values as xarray reads them. A gap becomes NaN, or NaT."""
        import xarray as xr

        packed = xr.Dataset({"values": ("row", values.reshape(-1), dict(self.attributes))})
        times = xr.coders.CFDatetimeCoder(use_cftime=False)
        try:
            unpacked = xr.decode_cf(packed, decode_times=times)["values"].to_numpy()
        except (ValueError, TypeError, OverflowError):
            raise InputError(
                f"The values of {location} cannot be decoded by its attributes {self.attributes}. "
                "Open it with xarray, convert it to numbers or text, and pass that."
            ) from None
        return unpacked.reshape(values.shape)


def _float_of(text: str) -> float:
    """A number in words, such as "NaN", or the bytes of one in base 64, as xarray writes it."""
    return struct.unpack("<d", base64.b64decode(text))[0] if text.endswith("=") else float(text)
