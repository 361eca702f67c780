//! Parquet files that the crate's own writer makes. The integration tests use pyarrow's.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Date32Array, Float32Array, Int32Builder, MapBuilder, RecordBatch,
    StringArray, StringBuilder,
};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use super::Case;
use super::cases::{case, gzip};

fn file() -> Vec<u8> {
    let mut map = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    for value in [Some("one"), None, Some("")] {
        map.keys().append_value(1);
        map.values().append_option(value);
        map.append(true).unwrap();
    }
    let columns: [(&str, ArrayRef); 5] = [
        ("day", Arc::new(Date32Array::from(vec![0, i32::MAX, 1]))),
        ("text", Arc::new(StringArray::from(vec![Some("a\n\"b"), None, Some("é")]))),
        ("real", Arc::new(Float32Array::from(vec![1.1, f32::NAN, f32::NEG_INFINITY]))),
        ("bytes", Arc::new(BinaryArray::from_vec(vec![b"\xff", b"", b"abc"]))),
        ("map", Arc::new(map.finish())),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(2)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// A footer whose schema is one group within the other, far deeper than any stack.
fn bottomless() -> Vec<u8> {
    let groups = b"\x35\x00\x18\x01g\x15\x02\x00".repeat(0x4000);
    let footer = [b"\x15\x02\x19\xfc\x80\x80\x01", &groups[..], b"\x16\x00\x19\x0c\x00"].concat();
    [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
}

pub(super) fn cases() -> Vec<Case> {
    let rows = r#"{"day":"1970-01-01","text":"a\n\"b","real":1.1,"bytes":"/w==","map":{"1":"one"}}
{"day":2147483647,"text":null,"real":"NaN","bytes":"","map":{"1":null}}
{"day":"1970-01-02","text":"é","real":"-Infinity","bytes":"YWJj","map":{"1":""}}"#;
    vec![
        case("any", file(), rows),
        case("packed.gz", gzip(file()), rows),
        case("cut", &file()[..200], "!!corrupt or truncated"),
        case("deep", bottomless(), "!!nested deeper"),
        case("text", "PAR1 is a word\n", "PAR1 is a word"),
    ]
}

pub(super) fn slices(file: &Bytes, ranges: Vec<Range<u64>>) -> Vec<Bytes> {
    ranges.iter().map(|range| file.slice(range.start as usize..range.end as usize)).collect()
}
