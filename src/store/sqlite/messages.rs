//! Requests and responses on disk: a row for the head, and pieces for the body.

use std::io::Write;
use std::sync::Arc;

use rusqlite::{Connection, params};

use super::Fault;
use super::columns::Count;
use crate::job::Fingerprint;
use crate::message::{BodyDigest, Budget, Extent, Fields, Kept, Message, StoredCopy, Trash};

pub const PIECE: u64 = 256 << 10;
/// Pieces of large bodies written or erased in one commit, so that ids do not wait behind them.
pub const PIECES_PER_COMMIT: u64 = 16;
/// A piece's id is its message's, shifted by this, plus its position.
pub const POSITION_BITS: u32 = 22;

/// A message on its way to disk.
pub struct Copying {
    pub message: Message,
    /// What has been written so far.
    pub extent: Extent,
    digest: BodyDigest,
}

impl Copying {
    pub fn new(message: Message, id: i64) -> Copying {
        Copying {
            message,
            extent: Extent { id, size: 0 },
            digest: BodyDigest::default(),
        }
    }

    /// Writes up to `pieces` more, and takes those off the count. Returns whether it is whole.
    pub fn advance(&mut self, db: &Connection, pieces: &mut u64) -> Result<bool, Fault> {
        let body = self.message.body().expect("a live response is not stored");
        while self.extent.size < body.len() {
            if *pieces == 0 {
                return Ok(false);
            }
            *pieces -= 1;
            let bytes = body.slice(self.extent.size, PIECE)?;
            db.prepare_cached("INSERT OR REPLACE INTO pieces VALUES (?, ?)")?
                .execute(params![piece_id(self.extent.id, self.extent.size), &*bytes])?;
            self.digest.update(&bytes);
            self.extent.size += bytes.len() as u64;
        }
        self.write_head(db)?;
        Ok(true)
    }

    /// Call this once it is whole and committed.
    pub fn attach(self, trash: &Arc<Trash>) {
        // A message that was written twice meanwhile puts its second copy in the trash.
        let (extent, trash) = (self.extent, Arc::downgrade(trash));
        drop(
            self.message
                .copy()
                .set(Box::new(StoredCopy { extent, trash })),
        );
    }

    fn write_head(&self, db: &Connection) -> rusqlite::Result<()> {
        let (first, second, fields, request) = match &self.message {
            Message::Request(it) => {
                let (method, target) = (it.head.method.as_str(), it.head.target.as_bytes());
                (method, target, &it.head.fields, Some(it))
            }
            Message::Response(it) => {
                let reason = it.reason().unwrap_or_default();
                (it.status.as_str(), reason, &it.fields, None)
            }
        };
        let fields = fields.to_lines();
        let line = [first.as_bytes(), b" ", second].concat();
        let sql = "INSERT OR REPLACE INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        db.prepare_cached(sql)?.execute(params![
            self.extent.id,
            line,
            &fields,
            Count(self.extent.size),
            checksum(&line, &fields, self.digest.finish()),
            request.map(|it| &it.route.name),
            request.map(|it| it.route.matcher.to_string()),
            request.map(|it| it.route.upstream.to_string()),
            request.map(|it| it.caller.address),
            request.map(|it| it.caller.is_forwarded),
            request.and_then(|it| it.head.request_id.as_ref()),
        ])?;
        Ok(())
    }
}

fn piece_id(message: i64, offset: u64) -> i64 {
    (message << POSITION_BITS) + (offset / PIECE) as i64
}

/// SQLite notices damage to its own structure, but not to the bytes that it holds.
pub fn checksum(line: &[u8], fields: &[u8], body: Fingerprint) -> Fingerprint {
    let mut digest = BodyDigest::default();
    for part in [line, b"\n", fields, &body.0] {
        digest.update(part);
    }
    digest.finish()
}

/// The body, and its digest.
pub fn read_body(
    db: &Connection,
    budget: &Budget,
    extent: Extent,
) -> Result<(Kept, Fingerprint), Fault> {
    if extent.size == 0 {
        return Ok(Default::default());
    }
    let mut digest = BodyDigest::default();
    let body = Kept::restore(budget, extent.size, |out: &mut dyn Write| {
        let mut select = db.prepare_cached("SELECT bytes FROM pieces WHERE id = ?")?;
        for offset in (0..extent.size).step_by(PIECE as usize) {
            let id = piece_id(extent.id, offset);
            let bytes: Vec<u8> = select.query_row([id], |row| row.get(0))?;
            if bytes.len() as u64 != PIECE.min(extent.size - offset) {
                return Err(Fault::damaged("a body has the wrong length"));
            }
            digest.update(&bytes);
            out.write_all(&bytes)?;
        }
        Ok(())
    })?;
    Ok((body, digest.finish()))
}

/// Rewrites a response's head without its `Set-Cookie` headers.
pub fn erase_cookies(db: &Connection, id: i64) -> rusqlite::Result<()> {
    let mut select =
        db.prepare_cached("SELECT line, fields, checksum FROM messages WHERE id = ?")?;
    let (line, old, mut sum): (Vec<u8>, Vec<u8>, _) =
        select.query_row([id], |row| row.try_into())?;
    let mut headers = Fields::from_lines(&old).unpack();
    if headers.remove(http::header::SET_COOKIE).is_none() {
        return Ok(());
    }
    let mut digest = BodyDigest::default();
    let sql = "SELECT bytes FROM pieces WHERE id >= ? AND id < ? ORDER BY id";
    let mut select = db.prepare_cached(sql)?;
    let mut pieces = select.query([piece_id(id, 0), piece_id(id + 1, 0)])?;
    while let Some(piece) = pieces.next()? {
        digest.update(piece.get_ref(0)?.as_blob()?);
    }
    let (fields, body) = (Fields::pack(&headers).to_lines(), digest.finish());
    // A damaged message must not come to look sound.
    if checksum(&line, &old, body) == sum {
        sum = checksum(&line, &fields, body);
    }
    db.prepare_cached("UPDATE messages SET fields = ?, checksum = ? WHERE id = ?")?
        .execute(params![&fields, sum, id])?;
    Ok(())
}

/// Erases up to `pieces` from the end, and takes those off the count. Returns what is left.
pub fn erase(
    db: &Connection,
    extent: Extent,
    pieces: &mut u64,
) -> rusqlite::Result<Option<Extent>> {
    let count = extent.size.div_ceil(PIECE);
    if count > 1 && *pieces == 0 {
        return Ok(Some(extent));
    }
    db.prepare_cached("DELETE FROM messages WHERE id = ?")?
        .execute([extent.id])?;
    // A last piece that is the only one is small, and costs no more than its row.
    let erased = if count > 1 { count.min(*pieces) } else { count };
    *pieces -= erased.min(*pieces) * u64::from(count > 1);
    let size = (count - erased) * PIECE;
    if erased > 0 {
        db.prepare_cached("DELETE FROM pieces WHERE id >= ? AND id < ?")?
            .execute([piece_id(extent.id, size), piece_id(extent.id + 1, 0)])?;
    }
    Ok((size > 0).then_some(Extent { size, ..extent }))
}
