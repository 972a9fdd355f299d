import pytest
from label_files import objects_of, read_one, write, write_image

from detect.data import read_dataset
from detect.errors import InputError

ROW = "a.jpg,10,20,50,60,cat"
SAME = {
    "clean": ROW,
    "header": f"path,x1,y1,x2,y2,class\n{ROW}",
    "floats": "a.jpg,10.0,20.0,50.0,60.0,cat",
    "three decimals": "a.jpg;10.000;20.000;50.000;60.000;cat",
    "semicolons": "a.jpg;10,0;20;50;60;cat",
    "tabs": ROW.replace(",", "\t"),
    "backslashes": f"imgs\\{ROW}",
    "title": f"sep=,\nMy cats,,,,,\n,,,,,\nImage,X Min,Y Min,X Max,Y Max,Label\n{ROW}",
    "units and totals": f"file,x1,y1,x2,y2,class\n,px,px,px,px,\n{ROW}\nTotal,10,20,50,60,",
    "wide digits": "a.jpg,１０．０,20,50,60,cat",
    "tensorflow": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,80,cat,10,20,50,60",
    "pandas": ",label,ymin,xmin,ymax,xmax,image_id\n0,cat,20,10,60,50,a",
    "makesense": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,"
    "image_height\ncat,10,20,40,40,a.jpg,100,80",
    "open images": "ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,0.1,0.5,0.25,0.75",
    "centres": "file,class,x_center,y_center,w,h\na.jpg,cat,30,40,40,40",
    "from x0": f"file,x0,y0,x1,y1,name\n{ROW}",
    "size of the box": f"file,x1,y1,x2,y2,class,width,height\n{ROW},40,40",
}


@pytest.fixture
def labels(tmp_path):
    write_image(tmp_path / "imgs/a.jpg")
    return tmp_path / "labels.csv"


@pytest.mark.parametrize("name", SAME)
def test_same_as_clean(labels, name):
    write(labels, SAME[name])
    assert read_one("csv", labels.parent)[0].id == "a"


def test_empty_fields_are_a_negative(labels):
    write(labels, "a.jpg,,,,,")
    assert objects_of(read_dataset("csv", labels.parent)) == []


def test_grouped_digits(tmp_path):
    write_image(tmp_path / "a.jpg", (2000, 80))
    write(tmp_path / "labels.csv", "a.jpg;10,5;20;1.500;60;cat")
    read_one("csv", tmp_path, [10.5, 20, 1500, 60])


def test_a_split_column(labels):
    write_image(labels.with_name("b.jpg"))
    write(labels, f"file,x1,y1,x2,y2,class,split\n{ROW},Valid\nb.jpg,,,,,,train")
    read_one("csv", labels.parent, split="val")


def test_a_class_mapping_beside_the_labels_is_passed_over(labels):
    write(labels, ROW)
    write(labels.with_name("classes.csv"), "cat,0")
    read_one("csv", labels.parent, warning=["classes.csv"])


def test_files_may_repeat_an_image_but_not_disagree(labels):
    write(labels, ROW)
    write(labels.with_name("copy.csv"), ROW)
    read_one("csv", labels.parent)
    write(labels.with_name("copy.csv"), ROW.replace("50", "55"))
    with pytest.raises(InputError, match="copy.csv and labels.csv label a.jpg differently"):
        read_dataset("csv", labels.parent)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{ROW}\na.jpg,10,,50,60,cat", "line 2: y1 is missing"),
        (f"a.jpg,10,,50,60,cat\n{ROW}", "line 1: y1 is missing"),
        ("a.jpg,10,,50,60,cat", "line 1: y1 is missing"),
        ("a.jpg,10,20,50,60,", "line 1: the class name is missing"),
        (f"{ROW}\na.jpg,10,20", "line 2: expected 6 values"),
        (f"{ROW}\n,10,20,50,60,cat", "line 2: the image's name is missing"),
        ("a.jpg;10;20;1.050;60;cat", "line 1: x2 1.050 is ambiguous"),
        (f"Datei,links,oben,Breite,Tiefe,Art\n{ROW}", "line 1: unknown columns"),
        (f'{ROW}\na.jpg,10,20,50,60,"cat\n{ROW}\n', "line 3: .*quote"),
        (ROW.replace("cat", "caf\xe9").encode("cp1252"), "line 1: .*UTF-8"),
        ("file,xmin,ymin,ymax,class", "the header has no column xmax"),
        ("", "the file is empty"),
    ],
)
def test_damaged(labels, text, cause):
    write(labels, text)
    with pytest.raises(InputError, match=f"labels.csv: {cause}"):
        read_dataset("csv", labels.parent)


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("type", "cat"),
        ("name,type", "cat,box"),
        ("tag,type", "cat,Bounding Box"),
        ("type,object", "test,cat"),
        ("type,label,name", "animal,cat,Tom"),
        ("class,angle", "cat,0"),
    ],
)
def test_the_class_among_other_columns(labels, titles, cells):
    write(labels, f"file,x1,y1,x2,y2,{titles}\na.jpg,10,20,50,60,{cells}")
    read_one("csv", labels.parent)


@pytest.mark.parametrize(
    ("titles", "cells", "cause"),
    [("type,name", "cat,Tom", "could be in 'type' or 'name'"), ("class,angle", "cat,30", "angle")],
)
def test_ambiguous_columns(labels, titles, cells, cause):
    write(labels, f"file,x1,y1,x2,y2,{titles}\na.jpg,10,20,50,60,{cells}")
    with pytest.raises(InputError, match=cause):
        read_dataset("csv", labels.parent)


@pytest.mark.parametrize("names", ["cat,7\ndog,8", "id;name\n7;cat"])
def test_class_numbers_get_their_names(labels, names):
    write(labels, "file,x1,y1,x2,y2,type,class_id\na.jpg,10,20,50,60,rect,7")
    write(labels.with_name("classes.csv"), names)
    read_one("csv", labels.parent, split="labels.csv")


def test_sizes_in_the_place_of_corners(tmp_path):
    for x in range(60, 70):
        write_image(tmp_path / f"{x}.jpg")
    rows = [f"{x}.jpg,{x},20,30,40,cat" for x in range(60, 70)]
    write(tmp_path / "labels.csv", "\n".join(rows))
    with pytest.raises(InputError, match="would fit as x, y, width and height"):
        read_dataset("csv", tmp_path)
    write(tmp_path / "labels.csv", "\n".join(rows).replace(",30,", ",50,"))
    assert objects_of(read_dataset("csv", tmp_path)) == [("cat", [50, 20, 60, 40])]
