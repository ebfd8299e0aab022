//! Text columns, checked by `simdutf8`. Arrow's own check takes a quarter of an export's time where text is not ASCII.

use arrow::{
    array::{BinaryArray, StringArray},
    error::ArrowError,
};

#[allow(unsafe_code)]
pub fn checked_text(bytes: BinaryArray) -> Result<StringArray, ArrowError> {
    let is_text = simdutf8::basic::from_utf8(bytes.value_data()).is_ok_and(|text| {
        text.is_ascii() || bytes.value_offsets().iter().all(|&offset| text.is_char_boundary(offset as usize))
    });
    if !is_text {
        return StringArray::try_from_binary(bytes);
    }
    let (offsets, values, nulls) = bytes.into_parts();
    // SAFETY: the parts are those of a valid binary array, all of its bytes are UTF-8, and no offset splits a character.
    Ok(unsafe { StringArray::new_unchecked(offsets, values, nulls) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_must_be_text_by_itself() {
        let checked = |values: &[&[u8]]| checked_text(BinaryArray::from(values.to_vec()));
        assert_eq!(checked(&["é".as_bytes(), b""]).unwrap(), StringArray::from(vec!["é", ""]));
        assert!(checked(&[b"\xC3", b"\xA9"]).is_err());
        assert!(checked(&[b"a", b"\xFF"]).is_err());
    }
}
