//! Rows of Arrow data as JSON objects. Nothing becomes null that was not.

use std::sync::Arc;

use arrow::array::{Array, AsArray, MapArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::framer::{Decoded, write_string};

/// Makes records of the rows from `start` on until `output` is full, and returns the next row.
pub(crate) fn push_rows(
    batch: &RecordBatch,
    start: usize,
    max_record_bytes: usize,
    output: &mut Decoded,
) -> Result<usize, ArrowError> {
    let rows = StructArray::from(batch.clone());
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Lossless));
    let mut encoder = make_encoder(&field, &rows, &options)?;
    let mut row = start;
    while row < batch.num_rows() && !output.is_full() {
        output.push_within(max_record_bytes, |line| encoder.encode(row, line));
        row += 1;
    }
    Ok(row)
}

/// Takes over where Arrow's own JSON loses values or refuses them.
#[derive(Debug)]
struct Lossless;

struct Writes<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for Writes<F> {
    fn encode(&mut self, row: usize, output: &mut Vec<u8>) {
        self.0(row, output);
    }
}

fn base64<'a>(value: impl Fn(usize) -> &'a [u8] + 'a) -> Box<dyn Encoder + 'a> {
    Box::new(Writes(move |row, output: &mut Vec<u8>| {
        write_string(output, &BASE64_STANDARD.encode(value(row)));
    }))
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder = match array.data_type() {
            DataType::Binary => base64(|row| array.as_binary::<i32>().value(row)),
            DataType::LargeBinary => base64(|row| array.as_binary::<i64>().value(row)),
            DataType::BinaryView => base64(|row| array.as_binary_view().value(row)),
            DataType::FixedSizeBinary(_) => base64(|row| array.as_fixed_size_binary().value(row)),
            DataType::Float16 | DataType::Float32 | DataType::Float64 => floats(array)?,
            DataType::Map(..) => map(array.as_map(), options)?,
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// JSON has no number for NaN and the infinities, so they become strings.
fn floats(array: &dyn Array) -> Result<Box<dyn Encoder>, ArrowError> {
    let is_single = *array.data_type() == DataType::Float32;
    let values = arrow::compute::cast(array, &DataType::Float64)?;
    let values = values.as_primitive::<Float64Type>().values().clone();
    Ok(Box::new(Writes(move |row, output: &mut Vec<u8>| {
        let value: f64 = values[row];
        let written = match value {
            f64::INFINITY => serde_json::to_writer(output, "Infinity"),
            f64::NEG_INFINITY => serde_json::to_writer(output, "-Infinity"),
            _ if value.is_nan() => serde_json::to_writer(output, "NaN"),
            _ if is_single => serde_json::to_writer(output, &(value as f32)),
            _ => serde_json::to_writer(output, &value),
        };
        written.expect("writing to memory can't fail");
    })))
}

/// Keys of any type become strings.
fn map<'a>(
    map: &'a MapArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let fields = map.entries().fields();
    let mut keys = make_encoder(&fields[0], map.keys(), options)?;
    let mut values = make_encoder(&fields[1], map.values(), options)?;
    let mut key = Vec::new();
    Ok(Box::new(Writes(move |row: usize, output: &mut Vec<u8>| {
        output.push(b'{');
        for entry in map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize {
            key.clear();
            keys.encode(entry, &mut key);
            if key.starts_with(b"\"") {
                output.extend_from_slice(&key);
            } else {
                write_string(output, &String::from_utf8_lossy(&key));
            }
            output.push(b':');
            if values.is_null(entry) {
                output.extend_from_slice(b"null");
            } else {
                values.encode(entry, output);
            }
            output.push(b',');
        }
        output.pop_if(|last| *last == b',');
        output.push(b'}');
    })))
}
