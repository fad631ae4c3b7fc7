"""Samples that are appended or mixed keep what their labels, masks and boxes mean, or are refused."""

import numpy as np
import pytest
from helpers import picture, write

from betonlite import FormatError, Mixture, Reader, SampleError, add_column, append
from betonlite.fields import BoxesField, IntField, MaskField, RGBImageField
from changes.contents import QUIET

IMAGE = picture(90, 90)
MASK = np.zeros((90, 90), np.uint8)
BOXES = {"boxes": [[10, 20, 50, 60]], "labels": [1]}


@pytest.mark.parametrize(("field", "value"), [(BoxesField("XYWH"), BOXES), (MaskField(exif_orientation=False), MASK)])
def test_targets_are_appended_only_with_a_field_that_says_how_they_are_meant(tmp_path, field, value):
    fields = {"image": RGBImageField(), "target": field, "image_id": IntField()}
    append(tmp_path, [(IMAGE, value, 39769)], fields, class_names=["cat", "dog"], **QUIET)
    with pytest.raises(ValueError, match=r"field 'target'.*as fields=\{'target': "):
        append(tmp_path, [(IMAGE, value, 39770)], **QUIET)
    append(tmp_path, [(IMAGE, value, 39770)], {"target": field}, **QUIET)
    reader = Reader(tmp_path)
    np.testing.assert_equal(reader[1]["target"], reader[0]["target"])
    assert reader.column("image_id").tolist() == [39769, 39770]


@pytest.mark.parametrize("int_field", [None, "frame", "label"])
def test_classes_that_masks_may_hold_are_not_renumbered(tmp_path, int_field):
    fields = {"image": RGBImageField(), "mask": MaskField()} | ({int_field: IntField()} if int_field else {})
    samples = [(IMAGE, MASK, 0)[: len(fields)]]
    append(tmp_path / "first", samples, fields, class_names=["road", "car"], **QUIET)
    second = write(tmp_path / "second.beton", fields, samples, class_names=["car", "road"])
    with pytest.raises(FormatError, match="its masks or boxes may hold labels"):
        Reader(Mixture([tmp_path / "first", second], [1, 1]))
    with pytest.raises(FormatError, match="its masks or boxes may hold labels"):
        append(tmp_path / "first", second, **QUIET)
    assert Reader(Mixture([second, second], [1, 1])).class_names == ["car", "road"]


def test_other_int_fields_get_a_warning_when_labels_are_renumbered(tmp_path):
    fields = {"label": IntField(), "corrected": IntField()}
    first = write(tmp_path / "first.beton", fields, [(0, 0)], class_names=["cat", "dog"])
    second = write(tmp_path / "second.beton", fields, [(1, 1)], class_names=["dog", "cat"])
    with pytest.warns(UserWarning, match="only the field 'label' is renumbered. If 'corrected' holds labels too"):
        reader = Reader(Mixture([first, second], [1, 1]))
    assert (reader.column("label").tolist(), reader.column("corrected").tolist()) == ([0, 0], [0, 1])


def test_corrected_labels_must_name_a_class(folder):
    with pytest.raises(SampleError, match=f"^{folder}: sample 11, field 'label': the label is 3, but only 3 classes"):
        add_column(folder, "label", IntField(), [0] * 11 + [3], replace=True, **QUIET)
    assert Reader(folder).version == 1
