"""Apart from the tests, so that a spawned writer imports little."""

from betonlite.fields import RGBImageField


class UnindexedImageField(RGBImageField):
    """Stores JPEGs without a seek index, as FFCV does."""

    def _encode(self, value, chance):
        return super()._encode(value, chance)._replace(seek_index=b"")
