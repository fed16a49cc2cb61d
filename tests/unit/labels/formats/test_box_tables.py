"""CSV and Parquet tables of boxes."""

import pandas
import pytest

from alround.errors import InputError
from tests.support.label_samples import read_label_files, read_sample, write_sample

HEADER = "image_path,xmin,ymin,xmax,ymax,label"


@pytest.mark.parametrize(
    "content",
    [
        f"{HEADER}\n007,10.5,20,30.5,60,NA",
        f"Survey of 2024\n\n{HEADER}\n\n,,,,,\n 007 , 10.5, 20, 30.5, 60, NA,\n",
        "sep=;\nImage;X Min;Y Min;X Max;Y Max;Class\n007;10,5;20;30,5;60;NA",
        'file\tleft\ttop\twidth\theight\tclass\n"007"\t10.5\t20\t20\t40\tNA',
        ",filename,cx,cy,w,h,angle,class,name\n0,007,20.5,40,20,40,0,3,NA",
        "filename,width,height,class,xmin,ymin,xmax,ymax\n007,20,40,NA,10.5,20,30.5,60",
    ],
    ids=["plain", "title", "semicolons", "tabs", "centre", "box-size"],
)
def test_csv_layouts_give_same_box(tmp_path, content):
    image = read_sample(tmp_path, "x.csv", content)
    assert (image.name, image.classes, image.size) == ("007", ["NA"], None)
    assert image.xyxy.tolist() == [[10.5, 20, 30.5, 60]]


def test_csv_without_header_is_read_as_retinanet(tmp_path):
    image = read_sample(tmp_path, "x.csv", "C:\\set\\a.jpg,1,2,3,4,ship\n")
    assert (image.name, image.xyxy.tolist()) == ("C:\\set\\a.jpg", [[1, 2, 3, 4]])


def test_csv_image_size_is_read(tmp_path):
    content = f"{HEADER},width,height\na.tif,1,2,3,4,ship,120,100"
    assert read_sample(tmp_path, "x.csv", content).size == (120, 100)


def test_csv_fractions_are_normalised(tmp_path):
    assert read_sample(tmp_path, "x.csv", f"{HEADER}\na.tif,0.1,0.2,0.3,1,ship").is_normalised


@pytest.mark.parametrize("row", ["a.tif,,,,,", "a.tif,0,0,0,0,Tree"])
def test_csv_row_without_box_lists_empty_image(tmp_path, row):
    image = read_sample(tmp_path, "x.csv", f"{HEADER}\n{row}")
    assert (image.name, image.classes, image.unread) == ("a.tif", [], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f'{HEADER}\na.tif,1,2,"1,200",4,ship', "'1,200' may be a thousands separator"),
        (f"{HEADER}\na.tif,1,2,1,200,4,ship", "more cells than the header"),
        (f"{HEADER}\na.tif,1,2,,4,ship", "row 1 has a missing"),
        (f"{HEADER}\na.tif,,,,,ship", "a class and no coordinates"),
        (f"{HEADER},angle\na.tif,1,2,3,4,ship,30", "unit and direction of `angle`"),
        ("image,x,y,width,height,label\na.tif,1,2,3,4,ship", "corner or its centre"),
        ("image,xmin,ymin,xmax,ymax\na.tif,1,2,3,4", "needs a column `label`"),
    ],
)
def test_ambiguous_csv_is_refused_with_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_sample(tmp_path, "x.csv", content)


def test_csv_of_other_data_is_not_labels(tmp_path):
    assert read_label_files(write_sample(tmp_path, "x.csv", "plot,x,y\n1,2,3")) == []


def test_parquet_rows_are_grouped_by_image(tmp_path):
    rows = [[name, index, 2, 9, 9, "ship"] for index, name in enumerate("aba")]
    pandas.DataFrame(rows, columns=HEADER.split(",")).to_parquet(tmp_path / "x.parquet")
    (file,) = read_label_files(tmp_path)
    assert {image.name: image.xyxy[:, 0].tolist() for image in file.images} == {
        "a": [0, 2],
        "b": [1],
    }


def test_csv_edges_in_wrong_order_are_not_swapped(tmp_path):
    image = read_sample(tmp_path, "x.csv", f"{HEADER}\na.tif,90,80,10,20,ship")
    assert image.xyxy.tolist() == [[90, 80, 10, 20]]
