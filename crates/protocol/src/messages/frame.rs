//! Framing: two big-endian 32-bit lengths, a JSON message, then raw data.

use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Files travel in pieces of this size, so that memory stays constant and other messages get through.
pub const MOST_DATA: usize = 1 << 20;
const LONGEST_MESSAGE: usize = 256 << 20;

pub struct Frame<T> {
    pub message: T,
    pub data: Vec<u8>,
}

impl<T: Serialize + DeserializeOwned> Frame<T> {
    pub fn encode(message: &T, data: &[u8]) -> Vec<u8> {
        // Messages hold only strings, numbers and lists, which always serialise.
        let message = serde_json::to_vec(message).unwrap_or_default();
        let length = |part: &[u8]| u32::try_from(part.len()).unwrap_or(u32::MAX).to_be_bytes();
        [&length(&message)[..], &length(data), &message, data].concat()
    }

    /// The length of what follows a frame's first eight bytes.
    pub fn body_length(head: [u8; 8]) -> io::Result<usize> {
        match lengths(head) {
            (message @ ..=LONGEST_MESSAGE, data @ ..=MOST_DATA) => Ok(message + data),
            _ => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "something other than gleaner wrote to the connection"))
            }
        }
    }

    /// `body` has the length that `body_length` gave.
    pub fn decode(head: [u8; 8], mut body: Vec<u8>) -> io::Result<Self> {
        let message_length = lengths(head).0;
        let message = serde_json::from_slice(&body[..message_length])?;
        body.drain(..message_length);
        Ok(Self { message, data: body })
    }

    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let mut head = [0; 8];
        input.read_exact(&mut head)?;
        let mut body = vec![0; Self::body_length(head)?];
        input.read_exact(&mut body)?;
        Self::decode(head, body)
    }
}

fn lengths(head: [u8; 8]) -> (usize, usize) {
    let both = u64::from_be_bytes(head);
    ((both >> 32) as usize, (both & u64::from(u32::MAX)) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Request, ToAgent};

    #[test]
    fn a_frame_comes_back_whole_and_a_cut_or_foreign_one_is_refused() {
        let call = ToAgent::Call(7, Request::Write { path: "/a b/é".into(), offset: 1 << 40 });
        let bytes = Frame::encode(&call, b"\0\xff\n");
        let frame = Frame::<ToAgent>::read(&mut &bytes[..]).unwrap();
        assert_eq!((frame.message, frame.data), (call, b"\0\xff\n".to_vec()));
        assert!((0..bytes.len()).all(|length| Frame::<ToAgent>::read(&mut &bytes[..length]).is_err()));
        assert!(Frame::<ToAgent>::read(&mut &b"Welcome to the lab machine!"[..]).is_err());
    }
}
