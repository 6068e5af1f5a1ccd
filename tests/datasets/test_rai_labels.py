import pytest

from rotax.datasets.rai_labels import read_rai_labels
from rotax.errors import UserError


@pytest.mark.parametrize(
    "content",
    [
        b"id,rai\n3,1\n12,0\n3,1\n",
        b"id,rai\n2,\n3,1\n4\n5,NA\n12,0\n",
        b"\xef\xbb\xbfRAI ; ID;note\r\nYes;3;caf\xe9\r\n;;\r\nFALSE; 12\r\n",
        b"Labels, second pass\n\nid\trai\n3.0\t1.0\n1.2e+01\t0.000e+00\n",
        b'id,split,rai,note\n3,train,true,"a,\nb"\n3,test,0,\n12,Train,no,\n',
    ],
)
def test_reads_files_as_people_save_them(save, content):
    assert read_rai_labels(save("labels.csv", content)) == {3: True, 12: False}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,rai\n1,1\n2,maybe\n", "line 3: rai is 'maybe'"),
        (b"id,rai\n1\n", "no training image"),
        (b"id,rai\n-1,1\n", "line 2: id '-1'"),
        (b"id;rai\n1.000;1\n", "line 2: id '1.000'"),
        (b"id,rai\n1,001,0\n", "line 2 has more cells"),
        (b"id,rai\n1,1\n1,0\n", "line 3: id 1 has the opposite label"),
        (b"id,rai,split\n1,1,trian\n", "line 2: split is 'trian'"),
        (b"id,rai,split\n1,1,test\n", "no training image"),
        (b"id,rai,rai\n1,1,0\n", "two columns are named rai"),
        (b'id,rai,note\n1,1,"open\n2,0,\n', "quotation marks"),
        (b"index,label\n1,1\n", "columns id and rai"),
        ("id,rai\n1,1\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_errors_name_the_line_and_the_value(save, content, message):
    with pytest.raises(UserError, match=message):
        read_rai_labels(save("labels.csv", content))


def test_a_missing_file(tmp_path):
    with pytest.raises(UserError, match="No such file"):
        read_rai_labels(tmp_path / "labels.csv")
