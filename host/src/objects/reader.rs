//! Reads one object into records. The reader reserves memory for its own buffers, and for the
//! batches that its caller is still transforming.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::body::Body;
use super::line_range::LineRange;
use super::plugin_decoder::PluginDecoder;
use super::spool::{SMALL_BYTES, Spool};
use super::{ObjectRef, ObjectStore, ReadError, Revision};
use crate::aws::AwsContext;
use crate::format::{DecodeError, Decoded, Decoder, ParquetRows, ParquetStep, SkippedLines, Step};
use crate::pool::{JobTime, ReadBudget, Reservation};
use crate::record::Origin;

/// Large enough to spread the cost of a plugin call, and small enough to stay in the cache.
const MAX_STEP_BYTES: usize = 256 << 10;
const MIN_STEP_BYTES: usize = 8 << 10;
/// An object of about this size is decoded in a moment.
const BRIEF_BYTES: u64 = 64 << 10;
/// A guess at how much an object grows when it is decompressed.
const EXPANSION: u64 = 4;
/// How long a blocked body keeps its slot. Resuming costs one request.
const PARK_AFTER: Duration = Duration::from_secs(1);
/// How long a live stream's first lines wait for more, before their format is chosen.
const SNIFF_TIMEOUT: Duration = Duration::from_millis(300);

enum Mode {
    Stream(Box<Decoder>),
    Parquet(Box<ParquetRows>),
}

pub(crate) struct Reader {
    context: Arc<AwsContext>,
    reads: Arc<ReadBudget>,
    body: Body,
    lines: Option<LineRange>,
    /// `None` while a step runs, and after the end of the object.
    mode: Option<Mode>,
    /// Must be set, before the first record, if the decoder's format is a plugin's.
    pub plugin: Option<Box<PluginDecoder>>,
    format: &'static str,
    flow_fields: Option<String>,
    /// Set if these records will be read again. Skipped lines are then not counted yet.
    pub is_sampling: bool,
    needs_input: bool,
    sniff_deadline: Option<Instant>,
    spool: Option<Spool>,
    reservation: Option<Reservation>,
    /// The larger of the expected size and what has been decoded so far.
    scale: u64,
    decoded_bytes: u64,
    last_step_bytes: usize,
    pace: JobTime,
}

fn step_bytes(scale: u64) -> usize {
    scale.clamp(MIN_STEP_BYTES as u64, MAX_STEP_BYTES as u64) as usize
}

/// The memory for the connection's buffer, the decoder's buffer, and each batch in transit both
/// before and after a plugin.
fn working_bytes(scale: u64, batches_in_transit: usize) -> usize {
    let batches = (scale / MAX_STEP_BYTES as u64).min(batches_in_transit as u64) as usize + 1;
    step_bytes(scale) * (2 + 2 * batches)
}

impl Reader {
    /// Reserves memory before it takes a slot.
    pub async fn open(
        store: &ObjectStore,
        object: &ObjectRef,
        decoder: Decoder,
    ) -> Result<Self, ReadError> {
        Self::open_part(store, object, decoder, None).await
    }

    /// With a `range`, reads only the lines that begin in it. The object must then come from a
    /// listing and hold plain lines.
    pub async fn open_part(
        store: &ObjectStore,
        object: &ObjectRef,
        decoder: Decoder,
        range: Option<&Range<u64>>,
    ) -> Result<Self, ReadError> {
        let context = store.context.clone();

        let expected = object.size.unwrap_or(0).saturating_mul(EXPANSION);
        let reservation =
            store.reads.admit(working_bytes(expected, context.share.cpu.cores())).await;
        let (body, lines) = match range {
            None => (Body::open(store, object).await?, None),
            Some(range) => {
                let (mut body, (lines, start)) =
                    (Body::open_listed(store, object).await?, LineRange::new(range));
                // A little more, so that the last line rarely needs a request of its own.
                body.seek(start..range.end + MIN_STEP_BYTES as u64).await?;
                (body, Some(lines))
            }
        };
        let scale = body.size().unwrap_or(u64::MAX).saturating_mul(EXPANSION);
        Ok(Self {
            context,
            reads: store.reads.clone(),
            body,
            lines,
            mode: Some(Mode::Stream(Box::new(decoder))),
            plugin: None,
            format: "",
            flow_fields: None,
            is_sampling: false,
            needs_input: true,
            sniff_deadline: None,
            spool: None,
            reservation: Some(reservation),
            scale,
            decoded_bytes: 0,
            last_step_bytes: 0,
            pace: if scale < BRIEF_BYTES { JobTime::default() } else { JobTime::slow() },
        })
    }

    /// Call this before reading the first record.
    pub fn revision(&self) -> Revision {
        self.body.revision()
    }

    /// Whether the input is a stream, whose next bytes may take any time to come.
    pub fn is_live(&self) -> bool {
        self.body.size().is_none()
    }

    /// Known once there are records.
    pub fn format(&self) -> &'static str {
        self.format
    }

    /// Updates `origin` with the format and the flow log fields of the records returned last.
    pub fn describe(&self, origin: &mut Origin) {
        const FLOW_FIELDS: &str = "flow-fields";
        origin.format = self.format.into();
        origin.attributes.retain(|(name, _)| name != FLOW_FIELDS);
        origin.attributes.extend(self.flow_fields.clone().map(|names| (FLOW_FIELDS.into(), names)));
    }

    /// How many batches the caller may have in transit when it asks for the next. It is 0 after a
    /// huge record, because the next step releases that record's memory.
    pub fn batches_allowed(&self) -> usize {
        if self.last_step_bytes > 2 * MAX_STEP_BYTES { 0 } else { self.context.share.cpu.cores() }
    }

    /// Awaits `downstream`, and gives up the connection and its slot if that takes long.
    pub async fn wait_for<F: Future>(&mut self, downstream: F) -> F::Output {
        wait_or_park(&mut self.body, downstream).await
    }

    /// Gives up the slot and the memory for now, so that the caller can read other objects.
    pub fn release_resources(&mut self) {
        self.body.park();
        self.reservation = None;
    }

    /// `None` at the end of the object. It must not be called again after an error.
    pub async fn next(&mut self) -> Result<Option<Decoded>, ReadError> {
        while let Some(mode) = self.mode.take() {
            let decoded = match mode {
                Mode::Stream(decoder) => {
                    let limit = decoder.max_record_bytes();
                    match self.plugin.take_if(|plugin| plugin.has_work(limit)) {
                        Some(plugin) => Some(Box::pin(self.step_plugin(decoder, plugin)).await?),
                        None => self.step_stream(decoder).await?,
                    }
                }
                Mode::Parquet(rows) => self.step_parquet(rows).await?,
            };
            if let Some(decoded) = decoded.filter(|decoded| !decoded.is_empty()) {
                self.last_step_bytes = decoded.bytes();
                self.decoded_bytes += decoded.bytes() as u64;
                self.scale = self.scale.max(self.decoded_bytes);
                return Ok(Some(decoded));
            }
        }
        Ok(None)
    }

    /// Reserves `bytes` on top of the working memory that every reader needs.
    async fn reserve(&mut self, bytes: usize) {
        let bytes = bytes + working_bytes(self.scale, self.context.share.cpu.cores());
        let reservation = self.reservation.get_or_insert_with(|| self.reads.open());
        wait_or_park(&mut self.body, reservation.resize(bytes)).await;
    }

    async fn step_stream(
        &mut self,
        mut decoder: Box<Decoder>,
    ) -> Result<Option<Decoded>, ReadError> {
        let room = step_bytes(self.scale);
        let step;
        if decoder.has_ended() {
            step = decoder.step(room);
        } else {
            let spooled = self.spool.as_ref().map_or(0, Spool::held_bytes)
                + self.plugin.as_ref().map_or(0, |plugin| plugin.held_bytes() + 2 * room);
            self.reserve(decoder.needed_bytes(room) + spooled).await;
            if self.needs_input {
                self.feed(&mut decoder, room).await?;
                self.reserve(decoder.needed_bytes(room) + spooled).await;
            }
            let run = move || {
                let step = decoder.step(room);
                (decoder, step)
            };
            (decoder, step) = self.context.share.cpu.run_paced(&self.pace, run).await;
        }
        self.needs_input = matches!(step, Ok(Step::NeedsInput));
        (self.format, self.flow_fields) =
            (decoder.format(), decoder.flow_fields().map(String::from));
        let is_large = !matches!(self.body, Body::Memory(_))
            && self.body.size().is_some_and(|size| size > SMALL_BYTES as u64);
        let decoded = match step? {
            Step::Records(decoded) => {
                self.count(decoded.skipped);
                Some(decoded)
            }
            Step::NeedsInput => None,
            Step::Piece { bytes, ends_file } => {
                let missing = || {
                    DecodeError("it was first read by a decoder plugin, which is not loaded now; add that plugin again".into())
                };
                self.plugin.as_mut().ok_or_else(missing)?.push(&bytes, ends_file);
                None
            }
            Step::Parquet(_) if is_large && !decoder.is_compressed() => {
                self.switch_to_parquet(&decoder);
                return Ok(None);
            }
            Step::Parquet(bytes) => {
                self.spool.get_or_insert_default().push(&bytes).await?;
                None
            }
            Step::Done => {
                if let Some(spool) = self.spool.take() {
                    self.body = spool.into_body();
                    self.switch_to_parquet(&decoder);
                }
                return Ok(None);
            }
        };
        self.mode = Some(Mode::Stream(decoder));
        Ok(decoded)
    }

    async fn step_plugin(
        &mut self,
        mut decoder: Box<Decoder>,
        mut plugin: Box<PluginDecoder>,
    ) -> Result<Decoded, ReadError> {
        let (room, limit) = (step_bytes(self.scale), decoder.max_record_bytes());
        self.reserve(decoder.needed_bytes(room) + plugin.needed_bytes(room, limit)).await;
        let decoded = self.wait_for(plugin.step(room, limit)).await?;
        decoder.count_records(&decoded)?;
        (self.mode, self.plugin, self.format) =
            (Some(Mode::Stream(decoder)), Some(plugin), "plugin");
        Ok(decoded)
    }

    fn count(&self, skipped: SkippedLines) {
        if !self.is_sampling && skipped != SkippedLines::default() {
            let stats = &self.context.stats;
            stats.title_lines_skipped.add(skipped.titles);
            stats.header_lines_skipped.add(skipped.headers);
            stats.comment_lines_skipped.add(skipped.comments);
            stats.blank_lines_skipped.add(skipped.blank);
        }
    }

    fn switch_to_parquet(&mut self, decoder: &Decoder) {
        self.body.park();
        let rows = decoder.parquet_rows(self.body.size().unwrap_or(0), self.reads.capacity());
        (self.mode, self.format) = (Some(Mode::Parquet(Box::new(rows))), "parquet");
    }

    async fn step_parquet(
        &mut self,
        mut rows: Box<ParquetRows>,
    ) -> Result<Option<Decoded>, ReadError> {
        let room = step_bytes(self.scale);
        self.reserve(rows.needed_bytes() + self.body.held_bytes()).await;
        let run = move || {
            let step = rows.step(room);
            (rows, step)
        };
        let (mut rows, step) = self.context.share.cpu.run(run).await;
        let decoded = match step? {
            ParquetStep::Done => return Ok(None),
            ParquetStep::Records(decoded) => Some(decoded),
            ParquetStep::Needs(ranges) => {
                let bytes: u64 = ranges.iter().map(|range| range.end - range.start).sum();
                self.reserve(rows.needed_bytes() + self.body.held_bytes()).await;
                if !matches!(self.body, Body::Memory(_) | Body::File { stamp: None, .. }) {
                    self.context.stats.bytes_read.add(bytes as usize);
                }
                rows.supply(&self.body.read_ranges(ranges).await?);
                None
            }
        };
        self.mode = Some(Mode::Parquet(rows));
        Ok(decoded)
    }

    /// Feeds the decoder about `room` bytes. A stream gives only one chunk, since its next may take
    /// long to come.
    async fn feed(&mut self, decoder: &mut Decoder, room: usize) -> Result<(), ReadError> {
        let is_live = matches!(self.body, Body::Stdin(_));
        let mut fed = 0;
        while fed < room && (fed == 0 || self.body.size().is_some()) {
            let chunk = if is_live && !decoder.is_hurried() {
                let deadline =
                    *self.sniff_deadline.get_or_insert_with(|| Instant::now() + SNIFF_TIMEOUT);
                let Ok(chunk) = tokio::time::timeout_at(deadline, self.body.next()).await else {
                    self.sniff_deadline = None;
                    decoder.hurry();
                    break;
                };
                chunk
            } else if self.lines.as_ref().is_some_and(|lines| lines.has_ended) {
                self.body.park();
                Ok(None)
            } else {
                self.body.next().await
            };
            let Some(chunk) = chunk? else {
                decoder.finish();
                break;
            };
            let chunk = match &mut self.lines {
                Some(lines) => lines.trim(chunk),
                None => chunk,
            };
            decoder.feed(&chunk);
            fed += chunk.len();
        }
        self.context.stats.bytes_read.add(fed);
        Ok(())
    }
}

async fn wait_or_park<F: Future>(body: &mut Body, downstream: F) -> F::Output {
    let mut downstream = pin!(downstream);
    if let Ok(output) = tokio::time::timeout(PARK_AFTER, &mut downstream).await {
        return output;
    }
    body.park();
    downstream.await
}
