//! Reads a chunked body (RFC 9112), in whatever pieces it arrives. Extensions and trailers are dropped.

/// How many bytes may come between two chunks' data, or after the last.
const LONGEST_GAP: u32 = 64 << 10;

#[derive(Default)]
pub struct Decoder {
    state: State,
    /// The size being read, then what is left of the chunk's data.
    left: u64,
    gap: u32,
    has_bare_line_feed: bool,
    has_bad_trailer: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    SizeStart,
    Size,
    AfterSize,
    Extension,
    SizeLineFeed,
    Data,
    AfterData,
    DataLineFeed,
    TrailerStart,
    TrailerName,
    TrailerValue,
    TrailerLineFeed,
    LastLineFeed,
    Done,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the body is wrongly chunked")]
pub struct BadChunk;

impl Decoder {
    /// Takes the framing at the start of `input`. Returns its length, and that of the data which follows
    /// it. Unless there is data or the body has ended, all of `input` is used.
    pub fn read(&mut self, input: &[u8]) -> Result<(usize, usize), BadChunk> {
        for (at, &byte) in input.iter().enumerate() {
            match self.state {
                State::Done => return Ok((at, 0)),
                State::Data => {
                    let len = self.left.min((input.len() - at) as u64);
                    (self.left, self.gap) = (self.left - len, 0);
                    if self.left == 0 {
                        self.state = State::AfterData;
                    }
                    return Ok((at, len as usize));
                }
                _ if self.gap == LONGEST_GAP => return Err(BadChunk),
                _ => (self.state, self.gap) = (self.after(byte)?, self.gap + 1),
            }
        }
        Ok((input.len(), 0))
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Whether the last chunk has come, so that no data is missing.
    pub fn has_all_data(&self) -> bool {
        use State::*;
        matches!(
            self.state,
            TrailerStart | TrailerName | TrailerValue | TrailerLineFeed | LastLineFeed | Done
        )
    }

    /// Whether another program might find the body's end elsewhere.
    pub fn is_irregular(&self) -> bool {
        self.has_bare_line_feed || self.has_bad_trailer
    }

    /// Whether some line after the last chunk is not a header.
    pub fn has_bad_trailer(&self) -> bool {
        self.has_bad_trailer
    }

    fn after(&mut self, byte: u8) -> Result<State, BadChunk> {
        use State::*;
        let awaits_line_feed = matches!(
            self.state,
            SizeLineFeed | DataLineFeed | TrailerLineFeed | LastLineFeed
        );
        self.has_bare_line_feed |= byte == b'\n' && !awaits_line_feed;
        if let (SizeStart | Size, Some(digit)) = (self.state, char::from(byte).to_digit(16)) {
            self.left = self.left.checked_mul(16).ok_or(BadChunk)? + u64::from(digit);
            return Ok(Size);
        }
        Ok(match (self.state, byte) {
            (Size | AfterSize, b' ' | b'\t') => AfterSize,
            (Size | AfterSize, b';') => Extension,
            (Size | AfterSize | Extension, b'\r') => SizeLineFeed,
            (Size | AfterSize | SizeLineFeed, b'\n') if self.left == 0 => TrailerStart,
            (Size | AfterSize | SizeLineFeed, b'\n') => Data,
            // Some programs take a bare line feed for part of the extension, and others for its end.
            (Extension, b'\n') => return Err(BadChunk),
            (Extension, _) => Extension,
            (AfterData, b'\r') => DataLineFeed,
            (AfterData | DataLineFeed, b'\n') => SizeStart,
            (TrailerStart, b'\r') => LastLineFeed,
            (TrailerStart | LastLineFeed, b'\n') => Done,
            (TrailerName, b':') => TrailerValue,
            (TrailerStart | TrailerName, _) if super::headers::is_token(byte) => TrailerName,
            (TrailerStart | TrailerName, _) => {
                (self.has_bad_trailer, self.state) = (true, TrailerValue);
                return self.after(byte);
            }
            (TrailerValue, b'\r') => TrailerLineFeed,
            (TrailerValue | TrailerLineFeed, b'\n') => TrailerStart,
            (TrailerValue, _) => TrailerValue,
            _ => return Err(BadChunk),
        })
    }
}
