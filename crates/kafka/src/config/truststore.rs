//! The certificates in a JKS or PKCS12 trust store, neither of which librdkafka reads.

use std::num::NonZeroU32;

use aws_lc_rs::{
    cipher::{AES_256, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey},
    iv::FixedLength,
    pbkdf2,
};

pub(super) const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

// Object identifiers, as DER has them.
const DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
const CERTIFICATE_BAG: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x03";
const PBES2: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x05\x0d";
const HMAC_SHA256: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x02\x09";
const AES_256_CBC: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x01\x2a";
const MOST_ITERATIONS: u32 = 5_000_000;

/// Each in DER. `None` if the store is damaged, the password wrong, or the cipher older than today's keytool uses.
pub(super) fn certificates(store: &[u8], password: &str) -> Option<Vec<Vec<u8>>> {
    match store.strip_prefix(&JKS_MAGIC) {
        Some(rest) => jks(Bytes(rest)),
        None => pkcs12(store, password),
    }
}

struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Big-endian, of `width` bytes.
    fn number(&mut self, width: usize) -> Option<usize> {
        self.take(width)?.iter().try_fold(0_usize, |sum, byte| Some(sum.checked_mul(256)? + usize::from(*byte)))
    }

    /// As many bytes as the number in front says.
    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        self.number(width).and_then(|count| self.take(count))
    }

    /// The contents of the next DER element.
    fn element(&mut self) -> Option<&'a [u8]> {
        match self.take(2)?[1] {
            length @ ..0x80 => self.take(length.into()),
            width => self.counted(usize::from(width - 0x80)),
        }
    }
}

fn jks(mut bytes: Bytes) -> Option<Vec<Vec<u8>>> {
    bytes.number(4).filter(|version| *version == 2)?;
    let mut found = Vec::new();
    for _ in 0..bytes.number(4)? {
        let (tag, _alias, _date) = (bytes.number(4)?, bytes.counted(2)?, bytes.take(8)?);
        // A private key comes with its chain, of which Java trusts the first.
        let chain = if tag == 1 { bytes.counted(4).and_then(|_key| bytes.number(4))? } else { 1 };
        for link in 0..chain {
            let (_type, certificate) = (bytes.counted(2)?, bytes.counted(4)?);
            found.extend((link == 0).then(|| certificate.to_vec()));
        }
    }
    Some(found)
}

fn elements(der: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut bytes = Bytes(der);
    std::iter::from_fn(move || bytes.element())
}

/// The contents of the element that these positions lead to.
fn at<'a>(der: &'a [u8], path: &[usize]) -> Option<&'a [u8]> {
    path.iter().try_fold(der, |der, position| elements(der).nth(*position))
}

/// RFC 7292.
fn pkcs12(store: &[u8], password: &str) -> Option<Vec<Vec<u8>>> {
    let mut found = Vec::new();
    for part in elements(at(store, &[0, 1, 1, 0, 0])?) {
        let bags = match at(part, &[0])? {
            DATA => at(part, &[1, 0])?.to_vec(),
            _ => decrypt(at(part, &[1, 0, 1])?, password)?,
        };
        for bag in elements(at(&bags, &[0])?).filter(|bag| at(bag, &[0]) == Some(CERTIFICATE_BAG)) {
            found.push(at(bag, &[1, 0, 1, 0])?.to_vec());
        }
    }
    Some(found)
}

/// RFC 8018's PBES2.
fn decrypt(content: &[u8], password: &str) -> Option<Vec<u8>> {
    let (derivation, cipher) = (at(content, &[1, 1, 0, 1])?, at(content, &[1, 1, 1])?);
    let hash = at(elements(derivation).last()?, &[0])?;
    if (at(content, &[1, 0])?, hash, at(cipher, &[0])?) != (PBES2, HMAC_SHA256, AES_256_CBC) {
        return None;
    }
    let rounds = at(derivation, &[1]).and_then(|digits| Bytes(digits).number(digits.len()))?;
    let rounds = NonZeroU32::new(u32::try_from(rounds).ok().filter(|rounds| *rounds <= MOST_ITERATIONS)?)?;
    let mut key = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, at(derivation, &[0])?, password.as_bytes(), &mut key);
    let key = PaddedBlockDecryptingKey::cbc_pkcs7(UnboundCipherKey::new(&AES_256, &key).ok()?).ok()?;
    let start = DecryptionContext::Iv128(FixedLength::try_from(at(cipher, &[1])?).ok()?);
    Some(key.decrypt(&mut at(content, &[2])?.to_vec(), start).ok()?.to_vec())
}
