//! The footer, with one amendment.
//!
//! The `parquet` crate declares that doubles are sorted in IEEE total order, and offers no way to say otherwise.
//! pyarrow ignores the statistics of such a column. Ours also hold in the classic order, so we declare that instead.

use std::io::{self, Write};

use parquet::{errors::Result, file::writer::SerializedFileWriter};

// A column's order, in Thrift's compact encoding.
const CLASSIC_ORDER: [u8; 3] = [0x1c, 0, 0];
const TOTAL_ORDER: [u8; 3] = [0x2c, 0, 0];
/// After the orders come the end of the metadata, its length and `PAR1`.
const BYTES_AFTER_ORDERS: usize = 1 + 4 + 4;

/// Passes everything on, until it is told to hold the footer back.
pub struct Output<W> {
    out: W,
    footer: Option<Vec<u8>>,
}

impl<W> Output<W> {
    pub fn new(out: W) -> Self {
        Self { out, footer: None }
    }
}

impl<W: Write> Write for Output<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.footer {
            Some(footer) => footer.write(bytes),
            None => self.out.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub fn finish<W: Write + Send>(file: &mut SerializedFileWriter<Output<W>>) -> Result<&mut W> {
    let columns = file.schema_descr().num_columns();
    file.inner_mut().footer = Some(Vec::new());
    file.finish()?;
    let Output { out, footer } = file.inner_mut();
    let mut footer = footer.take().unwrap_or_default();
    let end = footer.len() - BYTES_AFTER_ORDERS;
    let (_, orders) = footer[..end].as_rchunks_mut();
    orders
        .iter_mut()
        .rev()
        .take(columns)
        .filter(|order| **order == TOTAL_ORDER)
        .for_each(|order| *order = CLASSIC_ORDER);
    out.write_all(&footer)?;
    Ok(out)
}
