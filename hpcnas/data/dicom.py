"""Decodes DICOM files through pydicom, if that is installed."""

import numpy as np

from hpcnas.data import limits
from hpcnas.data.pictures import OpenFile, Picture, UnreadableImage


def read(source: OpenFile) -> Picture:
    """Decodes the file in its modality's units, such as Hounsfield units, with high values bright."""
    try:
        from pydicom import dcmread, pixels
    except ImportError:
        raise UnreadableImage('DICOM files need a library: pip install "pydicom>=3"') from None
    source.file.seek(0)
    scan = dcmread(source.file)
    frames, samples = int(scan.get("NumberOfFrames") or 1), scan.SamplesPerPixel
    read_frames = frames if frames * samples <= limits.CHANNELS else 1
    source.reserve(scan.Rows, scan.Columns, 8 * read_frames * samples)  # rescaling gives float64
    stored = pixels.pixel_array(scan, index=None if read_frames > 1 else 0)
    stored = np.moveaxis(stored.reshape(read_frames, scan.Rows, scan.Columns, samples), 0, 2)
    stored = stored.reshape(scan.Rows, scan.Columns, -1)

    if scan.PhotometricInterpretation == "PALETTE COLOR":
        shown = pixels.apply_color_lut(stored, scan).reshape(scan.Rows, scan.Columns, -1)
    elif scan.PhotometricInterpretation == "MONOCHROME1":
        white = -1 if scan.PixelRepresentation else 2**scan.BitsStored - 1
        shown = pixels.apply_modality_lut(white - stored, scan)
    else:
        shown = pixels.apply_modality_lut(stored, scan)
    if shown.dtype != np.uint8:  # one type for all, whether or not a file was rescaled
        shown = shown.astype(np.float32)
        if (padding := scan.get("PixelPaddingValue")) is not None and shown.shape == stored.shape:
            shown[stored == padding] = np.nan
    return Picture(shown, pages=read_frames, unread_pages=read_frames < frames)
