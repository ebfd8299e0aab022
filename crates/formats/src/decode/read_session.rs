//! The Arrow messages of Storage Read.
//!
//! Arrow's own reader passes LZ4 through a streaming decoder, which copies every byte twice more. This is the hot
//! path of every export, so each buffer is decompressed straight into its place here.

use arrow::{
    array::{ArrayData, RecordBatch, RecordBatchOptions, make_array},
    buffer::{Buffer, MutableBuffer},
    datatypes::{DataType, SchemaRef},
    ipc::{self, CompressionType},
};
use bqferry_model::{Chunk, Error, Positions, Result, Schema, Unit};
use bytes::Bytes;
use lz4_flex::block::{decompress_into, decompress_into_with_dict};

use super::{Conformer, utf8::checked_text};

/// No buffer of a reply, which is at most 128 MB, comes near this.
const LARGEST_BUFFER: usize = 1 << 30;

pub struct ReadSessionDecoder {
    sent: SchemaRef,
    conformer: Conformer,
}

impl ReadSessionDecoder {
    pub fn new(serialized_arrow_schema: &[u8], to: &Schema) -> Result<Self> {
        let sent = ipc::convert::try_schema_from_ipc_buffer(serialized_arrow_schema).map_err(damaged)?;
        Ok(Self { conformer: Conformer::selecting(&sent, to)?, sent: sent.into() })
    }

    pub fn is_sent(&self, column: &str) -> bool {
        self.sent.column_with_name(column).is_some()
    }

    pub fn decode(&self, message: Bytes) -> Result<RecordBatch> {
        let framed = message.strip_prefix(&[0xFF; 4]).unwrap_or(&message);
        let (length, rest) = framed.split_first_chunk().ok_or_else(cut_short)?;
        let (header, body) = rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(cut_short)?;
        let header = ipc::root_as_message(header).map_err(damaged)?;
        let batch = header.header_as_record_batch().ok_or_else(|| damaged("it is no record batch"))?;
        let mut parts = Parts {
            nodes: batch.nodes().into_iter().flatten(),
            buffers: batch.buffers().into_iter().flatten(),
            body: message.slice_ref(body),
            codec: batch.compression().map(|compression| compression.codec()),
            zstd: None,
        };
        let columns = self.sent.fields().iter().map(|field| parts.array(field.data_type()).map(make_array));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.length() as usize));
        let batch = RecordBatch::try_new_with_options(self.sent.clone(), columns.collect::<Result<_>>()?, &options)?;
        let chunk =
            self.conformer.apply(Chunk::new(batch, Positions::counting("a read reply".into(), Unit::Row, 1)))?;
        chunk.rejects.first().map_or(Ok(chunk.batch.clone()), |reject| Err(Error::failed(reject)))
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot read an Arrow message that BigQuery sent: {cause}"))
}

fn cut_short() -> Error {
    damaged("it is cut short")
}

/// A message's arrays and buffers, in the order of the schema's fields.
struct Parts<N, B> {
    nodes: N,
    buffers: B,
    body: Bytes,
    codec: Option<CompressionType>,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl<'a, N: Iterator<Item = &'a ipc::FieldNode>, B: Iterator<Item = &'a ipc::Buffer>> Parts<N, B> {
    fn array(&mut self, data_type: &DataType) -> Result<ArrayData> {
        if *data_type == DataType::Utf8 {
            return Ok(checked_text(self.array(&DataType::Binary)?.into()).map_err(damaged)?.into());
        }
        let node = self.nodes.next().ok_or_else(cut_short)?;
        let validity = self.next_bytes()?;
        let validity = (node.null_count() > 0).then(|| self.expand(validity)).transpose()?;
        let (buffers, children) = match data_type {
            DataType::Struct(fields) => (0, &fields[..]),
            DataType::List(item) => (1, std::slice::from_ref(item)),
            DataType::Binary => (2, &[][..]),
            _ if data_type.is_primitive() || *data_type == DataType::Boolean => (1, &[][..]),
            _ => return Err(damaged(format!("{data_type} is not among its types"))),
        };
        let buffers = (0..buffers).map(|_| self.next_bytes().and_then(|bytes| self.expand(bytes)));
        let buffers = buffers.collect::<Result<_>>()?;
        let children = children.iter().map(|child| self.array(child.data_type())).collect::<Result<_>>()?;
        let len = usize::try_from(node.length()).map_err(damaged)?;
        if validity.as_ref().is_some_and(|bits| bits.len() < len.div_ceil(8)) {
            return Err(cut_short());
        }
        let array = ArrayData::builder(data_type.clone()).len(len).null_bit_buffer(validity);
        array.buffers(buffers).child_data(children).align_buffers(true).build().map_err(damaged)
    }

    fn next_bytes(&mut self) -> Result<Bytes> {
        let place = self.buffers.next().ok_or_else(cut_short)?;
        let bytes = self.body.get(place.offset() as usize..).and_then(|rest| rest.get(..place.length() as usize));
        Ok(self.body.slice_ref(bytes.ok_or_else(cut_short)?))
    }

    fn expand(&mut self, bytes: Bytes) -> Result<Buffer> {
        const STORED: i64 = -1;
        let Some(codec) = self.codec.filter(|_| !bytes.is_empty()) else { return Ok(bytes.into()) };
        let (length, packed) = bytes.split_first_chunk().ok_or_else(cut_short)?;
        let length = match i64::from_le_bytes(*length) {
            STORED | 0 => return Ok(bytes.slice_ref(packed).into()),
            length if length as usize > LARGEST_BUFFER => return Err(damaged("a buffer is too large")),
            length => length as usize,
        };
        if codec == CompressionType::LZ4_FRAME {
            let mut out = MutableBuffer::from_len_zeroed(length);
            return expand_lz4(packed, &mut out).map(|()| out.into()).ok_or_else(|| damaged("its LZ4 is broken"));
        }
        let zstd = match &mut self.zstd {
            Some(zstd) => zstd,
            none => none.insert(zstd::bulk::Decompressor::new().map_err(damaged)?),
        };
        let mut out = Vec::with_capacity(length);
        zstd.decompress_to_buffer(packed, &mut out).map_err(damaged)?;
        Ok(Buffer::from_vec(out))
    }
}

/// Decodes an LZ4 frame that fills `out` exactly. Its checksums are left to the transport.
fn expand_lz4(frame: &[u8], out: &mut [u8]) -> Option<()> {
    const MAGIC: [u8; 4] = 0x184D_2204_u32.to_le_bytes();
    const STORED: u32 = 1 << 31;
    const WINDOW: usize = 64 << 10;
    let descriptor = frame.strip_prefix(&MAGIC)?;
    let flags = *descriptor.first()?;
    let [independent, block_checksums, has_size] = [5, 4, 3].map(|bit| flags & (1 << bit) != 0);
    let mut rest = descriptor.get(if has_size { 11 } else { 3 }..)?;
    let mut done = 0;
    while done < out.len() {
        let (word, after) = rest.split_first_chunk()?;
        let word = u32::from_le_bytes(*word);
        let (block, after) = after.split_at_checked((word & !STORED) as usize)?;
        let (written, free) = out.split_at_mut(done);
        done += if word & STORED != 0 {
            free.get_mut(..block.len())?.copy_from_slice(block);
            block.len()
        } else if independent || done == 0 {
            decompress_into(block, free).ok()?
        } else {
            decompress_into_with_dict(block, free, &written[done.saturating_sub(WINDOW)..]).ok()?
        };
        rest = after.get(if block_checksums { 4 } else { 0 }..)?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

    #[test]
    fn lz4_frames_may_link_store_and_check_their_blocks() {
        let mut rng = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(70_000).collect();
        let data = [&noise[..], &noise[30_000..], &noise[30_000..]].concat();
        for (mode, extras) in [(BlockMode::Linked, false), (BlockMode::Linked, true), (BlockMode::Independent, true)] {
            let info = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(mode).block_checksums(extras);
            let info = info.content_size(extras.then_some(data.len() as u64));
            let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
            encoder.write_all(&data).unwrap();
            let (frame, mut out) = (encoder.finish().unwrap(), vec![0; data.len()]);
            assert!(super::expand_lz4(&frame, &mut out).is_some() && out == data);
            assert!(super::expand_lz4(&frame[..frame.len() / 2], &mut out).is_none());
        }
    }
}
