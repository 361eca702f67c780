//! Fuzz targets: the JSON scanner, each format, and format detection.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, Int64Array, ListBuilder, RecordBatch, StringArray, StringBuilder};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{WriterProperties, WriterVersion};
use penstock_json::keys::{Cursor, Keys};
use penstock_json::{blocks, scan};
use serde::de::IgnoredAny;

use super::framer::Framer;
use super::json::scan::object_line;
use super::parquet::Bounds;
use super::sniff::{self, Head};
use super::{
    CsvHeader, DecodeError, DecodeOptions, Decoded, Decoder, Format, MultilineStart, ParquetRows,
    ParquetStep, Step,
};

/// A bomb would only use up the fuzzer's time.
const MAX_STEPS: usize = 300;

const TEXTS: [&str; 9] = [
    "{\"a\":[1,-2.5e3,true,null],\"long enough key\":\"\\u00e9\\n\"}\r\n{\"a\":{},\"long enough key\":\"é\"}\n",
    "[{\"a\":1},\n {\"b\":\n2}, 3]\n\"x\" {\"cut\":",
    r#"{"Records":[{"a":1},{"a":2}],"more":{"at":[1]}}"#,
    r#"{"messageType":"DATA_MESSAGE","owner":"1","logGroup":"g","logStream":"s","subscriptionFilters":["f"],"logEvents":[{"id":"1","timestamp":2,"message":"m"}]}"#,
    "id,name,note\n1,\"a,\"\"b\n\",\n2,c,d,e\r\n3,f,g\n",
    "id\tname\n1\tx\n2\ty\n",
    "sep=;\nid;name\r1;x\r2;y\r",
    "#Version: 1.0\n#Fields: date c-ip cs(Agent)\n2026-01-02 1.2.3.4 \"a b\"\n2026-01-02\t-\tc\n",
    "\u{feff}plain text\n\nmore\n",
];

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

/// The quick scanner takes exactly what serde_json takes, whatever keys it has seen before.
pub(crate) fn json(input: &[u8]) {
    assert_eq!(scan::whole(input, |at| scan::value(input, at)).is_some(), is_json(input));
    assert!(blocks::check(input).is_none_or(|value| is_json(&input[..value.length])));
    let (mut keys, mut seen, mut rest) = (Keys::default(), Keys::default(), input);
    while let Some(end) = memchr::memchr(b'\n', rest) {
        let line = rest[..end].strip_suffix(b"\r").unwrap_or(&rest[..end]);
        let is_object = line.trim_ascii_start().starts_with(b"{") && is_json(line);
        if let Some(length) = object_line(rest, &mut keys, 512) {
            assert!(length == line.len() && is_object && str::from_utf8(line).is_ok());
        }
        let walked = scan::whole(line, |_| {
            seen.members(line, rest, Cursor::default(), |_| (), |(), at| scan::value(line, at))
        });
        assert_eq!(walked.is_some(), is_object);
        rest = &rest[end + 1..];
    }
}

pub(crate) fn json_seeds() -> Vec<Vec<u8>> {
    TEXTS[..4].iter().map(|text| text.as_bytes().into()).collect()
}

/// Each record, or each reject's original, and how it ended.
#[derive(Debug, Default, PartialEq)]
struct Outcome(Vec<Result<Vec<u8>, Option<Vec<u8>>>>, Option<DecodeError>);

impl Outcome {
    /// No index may be left out or come twice.
    fn add(&mut self, Decoded { batch, rejects, .. }: Decoded) {
        let records =
            batch.indexes.iter().copied().zip(batch.records.iter().map(|record| Ok(record.into())));
        let mut all: Vec<_> = records
            .chain(rejects.into_iter().map(|reject| (reject.index, Err(reject.original))))
            .collect();
        all.sort();
        for (index, item) in all {
            assert_eq!(index, self.0.len() as u64);
            self.0.push(item);
        }
    }
}

/// With the format that it was read as. `None` if it makes too much.
fn decode(mut input: &[u8], name: &str, chunk: usize) -> Option<(Outcome, &'static str)> {
    let (mut decoder, mut outcome) =
        (Decoder::new(Arc::default(), Format::Auto, name), Outcome::default());
    for _ in 0..MAX_STEPS + 3 * input.len() / chunk {
        match decoder.step(chunk.max(256)) {
            Ok(Step::Records(decoded)) => outcome.add(decoded),
            Ok(Step::Parquet(_) | Step::Piece { .. }) => {}
            Ok(Step::NeedsInput) if input.is_empty() => decoder.finish(),
            Ok(Step::NeedsInput) => decoder.feed(input.split_off(..chunk.min(input.len()))?),
            end => return Some((Outcome(outcome.0, end.err()), decoder.format())),
        }
    }
    assert!(decoder.is_compressed() || outcome.0.len() > MAX_STEPS, "it does not come to an end");
    None
}

/// Each record must be one line, and valid JSON unless the format is text.
fn check_records(outcome: &Outcome, format: &str) {
    for record in outcome.0.iter().flatten() {
        assert!(!record.contains(&b'\n'));
        assert!(
            format == "text" || is_json(record) && str::from_utf8(record).is_ok(),
            "{}",
            record.escape_ascii()
        );
    }
}

/// Its records don't depend on how the bytes are cut.
fn check_decoding(input: &[u8], name: &str, chunk: usize) {
    let Some((whole, found)) = decode(input, name, 16 << 10) else { return };
    check_records(&whole, found);
    if let Some((pieces, _)) = decode(input, name, chunk) {
        // How much a codec gives before it finds a fault depends on the room that it had.
        let is_broken = (super::compression_of(input).is_some() || name.ends_with("snappy"))
            && whole.1.is_some()
            && pieces.1.is_some();
        assert!(whole == pieces || is_broken, "{whole:?}\n{pieces:?}");
    }
}

/// The first byte chooses the format and the settings, and the second how the rest is cut.
pub(crate) fn framers(input: &[u8]) {
    static START: LazyLock<MultilineStart> = LazyLock::new(|| "^[a-m]".parse().unwrap());
    let [choice, chunk, input @ ..] = input else { return };
    let formats = [
        Format::Json,
        Format::Ndjson,
        Format::JsonAt("more.at".into()),
        Format::Csv,
        Format::Tsv,
        Format::W3c,
        Format::Text,
        Format::Auto,
    ];
    let options = DecodeOptions {
        max_record_bytes: [16 << 20, 40][usize::from(choice >> 3 & 1)],
        max_depth: [512, 3][usize::from(choice >> 4 & 1)],
        csv_header: [CsvHeader::Auto, CsvHeader::Yes, CsvHeader::No, CsvHeader::Auto]
            [usize::from(choice >> 5 & 3)],
        csv_escape: (choice >> 7 == 1).then_some(b'\\'),
        multiline_start: (choice >> 7 == 1).then(|| START.clone()),
        ..DecodeOptions::default()
    };
    let format = &formats[usize::from(choice & 7)];
    // Calls the framer directly, since a decoder would pass a short input in one piece.
    let head = Head { bytes: input, is_whole: true };
    let framer = || sniff::framer(head, format, "", &options);
    let (Ok(mut at_once), Ok(mut in_pieces)) = (framer(), framer()) else { return };
    let whole = frame(&mut *at_once, input, input.len(), 16 << 10);
    if options.multiline_start.is_none() || at_once.name() != "text" {
        check_records(&whole, at_once.name());
    }
    assert_eq!(
        whole,
        frame(
            &mut *in_pieces,
            input,
            usize::from(chunk & 15) + 1,
            usize::from(chunk >> 4) * 16 + 1
        )
    );
}

/// Shows the framer `chunk` more bytes whenever it has no use for those that it has.
fn frame(framer: &mut dyn Framer, input: &[u8], chunk: usize, room: usize) -> Outcome {
    let (mut outcome, mut start, mut end) = (Outcome::default(), 0, chunk.min(input.len()));
    for _ in 0..10 + 4 * input.len() {
        let mut output = Decoded::new(outcome.0.len() as u64, room);
        let taken = framer.frame(&input[start..end], end == input.len(), &mut output);
        let has_more = output.is_full() || framer.promised_bytes() > 0;
        outcome.add(output);
        match taken {
            Ok(taken) if has_more => start += taken,
            Ok(taken) if end < input.len() => {
                (start, end) = (start + taken, input.len().min(end + chunk))
            }
            last => return Outcome(outcome.0, last.err()),
        }
    }
    panic!("it does not come to an end");
}

pub(crate) fn text_seeds() -> Vec<Vec<u8>> {
    let choices = [0, 0, 2, 0, 3, 4, 3, 5, 6].into_iter().zip(TEXTS);
    choices
        .flat_map(|(format, text)| {
            [format, format | 8, format | 128]
                .map(|choice| [&[choice, 6], text.as_bytes()].concat())
        })
        .collect()
}

/// The first byte chooses the object's name, and how the rest is cut.
pub(crate) fn sniffer(input: &[u8]) {
    let [choice, input @ ..] = input else { return };
    let name = ["", "a.json", "a.csv.gz", "a.tsv.snappy"][usize::from(choice & 3)];
    check_decoding(input, name, usize::from(choice >> 2) + 1);
}

pub(crate) fn sniffer_seeds() -> Vec<Vec<u8>> {
    /// One record, `{"a":[1],"b":"x"}`.
    const AVRO: [&[u8]; 4] = [
        b"Obj\x01\x02\x16avro.schema\xfa\x01",
        br#"{"type":"record","name":"r","fields":[{"name":"a","type":{"type":"array","items":["int","r"]}},{"name":"b","type":"string"}]}"#,
        b"\x000123456789abcdef",
        b"\x02\x0c\x02\x00\x02\x00\x02x0123456789abcdef",
    ];
    const EMPTY_FILE: &[u8] =
        b"PK\x03\x04\x14\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0a";
    let text = TEXTS[4].as_bytes();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    let mut snappy = snap::write::FrameEncoder::new(Vec::new());
    [&mut gzip as &mut dyn Write, &mut bzip2, &mut snappy]
        .into_iter()
        .for_each(|codec| codec.write_all(text).unwrap());
    let utf16 = format!("\u{feff}{}", TEXTS[4]).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let block = snap::raw::Encoder::new().compress_vec(text).unwrap();
    let packed = [
        gzip.finish().unwrap(),
        bzip2.finish().unwrap(),
        snappy.into_inner().unwrap(),
        zstd::encode_all(text, 1).unwrap(),
        utf16,
        AVRO.concat(),
        [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01\0\0\0"[..], &[block.len() as u8], &block].concat(),
        [&[0, 0, 0, text.len() as u8, 0, 0, 0, block.len() as u8], &block[..]].concat(),
        block,
        // Two empty files, and one whose size follows it.
        [
            EMPTY_FILE,
            EMPTY_FILE,
            b"PK\x03\x04\x14\0\x08\0",
            &[0; 18],
            b"\x01\0\0\0baPK\x07\x08\x43\xbe\xb7\xe8\x01\0\0\0\x01\0\0\0PK\x05\x06",
            &[0; 18],
        ]
        .concat(),
    ];
    TEXTS
        .map(Vec::from)
        .into_iter()
        .chain(packed)
        .map(|input| [&[0], &input[..]].concat())
        .collect()
}

/// It ends with valid rows or with an error, and the fuzzer watches its memory.
pub(crate) fn parquet(input: &[u8]) {
    let options = Arc::new(DecodeOptions { max_record_bytes: 1 << 16, ..DecodeOptions::default() });
    let (file, mut outcome) = (Bytes::copy_from_slice(input), Outcome::default());
    let mut rows = ParquetRows::new(Bounds::new(options, input.len() as u64, 0));
    for _ in 0..MAX_STEPS / 10 {
        match rows.step(4 << 10) {
            Ok(ParquetStep::Records(decoded)) => outcome.add(decoded),
            Ok(ParquetStep::Needs(ranges)) => {
                rows.supply(
                    &ranges
                        .iter()
                        .map(|range| file.slice(range.start as usize..range.end as usize))
                        .collect::<Vec<_>>(),
                );
            }
            Ok(ParquetStep::Done) | Err(_) => break,
        }
    }
    assert!(outcome.0.iter().flatten().all(|row| is_json(row)));
}

pub(crate) fn parquet_seeds() -> Vec<Vec<u8>> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    [0, 3, 1, 9]
        .into_iter()
        .for_each(|length| lists.append_value(std::iter::repeat_n(Some("item"), length)));
    let columns: [(&str, ArrayRef); 3] = [
        ("n", Arc::new(Int64Array::from(vec![Some(1), None, Some(-3), Some(4)]))),
        ("s", Arc::new(StringArray::from(vec!["a long enough text", "a long one", "", "é"]))),
        ("l", Arc::new(lists.finish())),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let file = |(version, has_dictionary)| {
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_dictionary_enabled(has_dictionary);
        let properties =
            properties.set_write_batch_size(2).set_data_page_row_count_limit(2).build();
        let mut writer =
            ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        writer.into_inner().unwrap()
    };
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    versions.into_iter().flat_map(|version| [(version, true), (version, false)]).map(file).collect()
}
