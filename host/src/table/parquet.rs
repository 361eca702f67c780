//! Reads the columns and row groups of a Parquet object that a scan needs.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array, new_null_array};
use arrow::compute::take_record_batch;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;

use super::conform::{conform, position_for};
use super::scan::{Piece, RowSender, Task};
use super::{Tables, failed, unread};
use crate::error::Result;
use crate::format::Decoded;
use crate::format::arrow_json::RowWriter;
use crate::format::parquet::footer::{self, Footer};
use crate::format::parquet::{BatchStep, Batches, Bounds};
use crate::objects::{ObjectRef, ObjectStore, read_range};
use crate::pool::{Claim, Pace};

const BATCH_BYTES: usize = 2 << 20;
const RANGES_AT_ONCE: usize = 32;

/// The end of an object, as it was read for its footer.
type Tail = Option<(u64, Bytes)>;

impl Tables {
    pub(super) async fn footer(
        &self,
        store: &ObjectStore,
        object: &ObjectRef,
    ) -> Result<Arc<ArrowReaderMetadata>> {
        self.footer_and_tail(store, object, &mut None, &mut store.reads.open()).await
    }

    fn bounds(&self, store: &ObjectStore, object: &ObjectRef) -> Bounds {
        Bounds::new(self.options.decode.clone(), object.size.unwrap_or(0), store.reads.capacity())
    }

    async fn footer_and_tail(
        &self,
        store: &ObjectStore,
        object: &ObjectRef,
        tail: &mut Tail,
        claim: &mut Claim,
    ) -> Result<Arc<ArrowReaderMetadata>> {
        let size = object.size.unwrap_or(0);
        let load = async {
            let mut range = footer::likely_range(size);
            loop {
                let bounds = self.bounds(store, object);
                claim.resize(footer::needed_bytes(&range, &bounds)).await;
                let bytes = read_range(store, object, range.clone())
                    .await
                    .map_err(|error| unread(object, error))?;
                *tail = Some((range.start, bytes.clone()));
                let pace = if range == footer::likely_range(size) {
                    Pace::default()
                } else {
                    Pace::slow()
                };
                let footer = store
                    .context
                    .share
                    .cpu
                    .run_paced(&pace, move || footer::read(&bytes, &bounds))
                    .await;
                match footer.map_err(|error| failed(object, error))? {
                    Footer::Needs(more) => range = more,
                    Footer::Read(footer) => {
                        let bytes = footer.metadata().memory_size();
                        return Ok((footer, bytes));
                    }
                }
            }
        };
        self.cache
            .get_or_load(format!("footer {size} {:?} {}", object.etag, object.location), load)
            .await
    }
}

impl Task {
    /// The position in the file of each column that the scan needs, where it has one.
    pub(super) fn roots(
        &self,
        footer: &ArrowReaderMetadata,
        by_position: bool,
    ) -> Vec<Option<usize>> {
        let (fields, columns) = (footer.schema().fields(), self.scan.file_columns());
        let roots = columns.iter().zip(&self.scan.positions).map(|(column, &position)| {
            if by_position {
                (position < fields.len()).then_some(position)
            } else {
                position_for(fields, column)
            }
        });
        roots.collect()
    }

    /// Those whose statistics don't rule a match out.
    pub(super) fn row_groups(
        &self,
        footer: &ArrowReaderMetadata,
        roots: &[Option<usize>],
    ) -> Vec<usize> {
        let all = 0..footer.metadata().num_row_groups();
        let may_match =
            self.scan.filter.as_ref().and_then(|filter| filter.row_groups(self, footer, roots));
        all.filter(|&group| may_match.as_ref().is_none_or(|may_match| may_match[group])).collect()
    }

    pub(super) async fn read_parquet(
        &self,
        by_position: bool,
        row_sender: &mut RowSender,
    ) -> Result<Vec<Piece>> {
        let (store, object, mut tail) = (&self.scan.store, &*self.object, None);
        let mut claim = store.reads.open();
        let footer = self.scan.tables.footer_and_tail(store, object, &mut tail, &mut claim).await?;
        let roots = self.roots(&footer, by_position);
        let groups = match &self.piece {
            Piece::RowGroups(groups) => groups.clone(),
            _ => self.row_groups(&footer, &roots),
        };
        let is_in_hand = tail.as_ref().is_some_and(|(start, _)| *start == 0);
        if groups.len() > 1
            && !self.scan.keeps_order
            && !is_in_hand
            && roots.iter().any(Option::is_some)
        {
            return Ok(groups.into_iter().map(|group| Piece::RowGroups(vec![group])).collect());
        }
        let mask = ProjectionMask::roots(footer.parquet_schema(), roots.iter().flatten().copied());
        let bounds = self.scan.tables.bounds(store, object);
        let mut batches = Batches::new(footer.as_ref().clone(), bounds, groups, &mask, BATCH_BYTES);
        let roots = Arc::new(roots);
        // The first step only names the bytes that it needs.
        let (mut pace, mut turn) = (Pace::default(), None);
        loop {
            let (task, own_roots) = (self.clone(), roots.clone());
            let run = move || {
                let step = batches.step();
                let rows = match &step {
                    Ok(BatchStep::Batch(batch)) => task.conform_batch(batch, &own_roots).ok(),
                    _ => None,
                };
                (batches, step, rows)
            };
            let (step, rows);
            (batches, step, rows) = store.context.share.cpu.run_paced(&pace, run).await;
            match step.map_err(|error| failed(object, error))? {
                BatchStep::Done => return Ok(Vec::new()),
                BatchStep::Batch(_) if let Some(rows) = rows => row_sender.send(self, rows).await,
                BatchStep::Batch(batch) => self.send_what_fits(batch, &roots, row_sender).await?,
                BatchStep::Oversized => {
                    row_sender.reject(self, batches.oversized_reason(), None).await?
                }
                BatchStep::Needs(ranges) => {
                    drop(turn.take());
                    claim.resize(batches.needed_bytes() + BATCH_BYTES).await;
                    let fetches: Vec<_> =
                        ranges.iter().map(|range| self.fetch(range, &tail)).collect();
                    let fetched: Vec<_> =
                        stream::iter(fetches).buffered(RANGES_AT_ONCE).try_collect().await?;
                    batches.supply(&fetched);
                    (pace, turn) = (Pace::slow(), self.scan.decoders.acquire().await.ok());
                }
            }
        }
    }

    /// For a batch that does not fit the table. It halves the rows until it has found those at fault.
    async fn send_what_fits(
        &self,
        batch: RecordBatch,
        roots: &Arc<Vec<Option<usize>>>,
        row_sender: &mut RowSender,
    ) -> Result<()> {
        let conform = async |rows: Range<usize>| {
            let (task, batch, roots) = (self.clone(), batch.clone(), roots.clone());
            let run = move || {
                // A slice of a list would still hold the other rows' items.
                let positions = UInt64Array::from_iter_values(rows.map(|row| row as u64));
                let part = take_record_batch(&batch, &positions)
                    .map_err(|error| failed(&task.object, error))?;
                task.conform_batch(&part, &roots)
            };
            self.scan.store.context.share.cpu.run(run).await
        };
        // Where not even the types fit, the object is at fault.
        let (mut start, mut most) = (0, batch.num_rows());
        conform(0..0).await?;
        while start < batch.num_rows() {
            let count = most.min(batch.num_rows() - start);
            match conform(start..start + count).await {
                Ok(rows) => {
                    row_sender.send(self, rows).await;
                    (start, most) = (start + count, 2 * count);
                }
                Err(error) if !self.scan.rejects_rows => return Err(error),
                Err(_) if count > 1 => most = count / 2,
                Err(error) => {
                    let mut text = Decoded::new(0, 1);
                    drop(RowWriter::new(usize::MAX).push_rows(&batch, start, &mut text));
                    row_sender.reject(self, error.to_string(), text.batch.only_record(0)).await?;
                    start += 1;
                }
            }
        }
        Ok(())
    }

    async fn fetch(&self, range: &Range<u64>, tail: &Tail) -> Result<Bytes> {
        match tail {
            Some((start, bytes)) if *start <= range.start => {
                Ok(bytes.slice((range.start - start) as usize..(range.end - start) as usize))
            }
            _ => (read_range(&self.scan.store, &self.object, range.clone()).await)
                .map_err(|error| unread(&self.object, error)),
        }
    }

    /// The batch has the columns of `roots`, in the file's order.
    fn conform_batch(&self, batch: &RecordBatch, roots: &[Option<usize>]) -> Result<RecordBatch> {
        let columns = self.scan.file_columns();
        let arrays = columns.iter().zip(roots).map(|(column, root)| {
            let Some(root) = root else {
                return Ok(new_null_array(column.data_type(), batch.num_rows()));
            };
            let position = roots.iter().flatten().filter(|other| *other < root).count();
            let array = batch
                .columns()
                .get(position)
                .ok_or_else(|| failed(&self.object, "a column is missing"))?;
            conform(array, column.data_type()).map_err(|error| {
                failed(
                    &self.object,
                    format!("the column `{}` does not fit the table ({error})", column.name()),
                )
            })
        });
        self.finish(arrays.collect::<Result<_>>()?, batch.num_rows())
    }
}
