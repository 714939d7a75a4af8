//! Judges a trial by the clients' records and the upstream's alone.

use std::collections::BTreeMap;

use super::clients::Record;
use crate::answer::Answer;
use crate::origin::Origin;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    RepeatedWrite,
    WrongResponse,
    /// An id led to no answer, or to one that is neither its response nor one of longhold's errors.
    UnansweredId,
    /// The store lost an id, although every replica had to have it.
    LostId,
    /// A client was told that its write had not been sent, and it had.
    UntrueError,
}

impl Violation {
    pub const ALL: [(Violation, &str); 5] = [
        (Violation::RepeatedWrite, "writes sent twice"),
        (Violation::WrongResponse, "wrong or another's responses"),
        (
            Violation::UnansweredId,
            "ids with no response and no clear error",
        ),
        (
            Violation::LostId,
            "ids lost although every replica had them",
        ),
        (
            Violation::UntrueError,
            "sent writes that were called unsent",
        ),
    ];
}

#[derive(Default)]
pub struct Verdict {
    pub requests: usize,
    pub ids: usize,
    pub ids_answered: usize,
    /// How many ids led to each error.
    pub errors: BTreeMap<String, usize>,
    /// Each with what it is about.
    pub violations: Vec<(Violation, String)>,
}

impl Verdict {
    pub fn of(records: &[Record], origin: &Origin, keeps_every_id: bool) -> Verdict {
        let mut verdict = Verdict::default();
        for record in records {
            let calls = origin.calls(&record.order);
            let about = || {
                let answer = record.answer.as_ref().map(Answer::to_string);
                let (began, target) = (
                    humantime::format_rfc3339_millis(record.began),
                    record.order.target(),
                );
                format!("{began} {target}, {calls} calls, {answer:?}")
            };
            let found = verdict.judge(record, calls, keeps_every_id);
            verdict.violations.extend(found.map(|it| (it, about())));
        }
        verdict
    }

    pub fn count(&self, kind: Violation) -> usize {
        self.violations.iter().filter(|it| it.0 == kind).count()
    }

    fn judge(&mut self, record: &Record, calls: u8, keeps_every_id: bool) -> Option<Violation> {
        let (order, had_id) = (&record.order, record.had_id);
        self.requests += 1;
        self.ids += usize::from(had_id);
        if order.is_write() && calls > 1 {
            return Some(Violation::RepeatedWrite);
        }
        let Some(answer) = &record.answer else {
            return had_id.then_some(Violation::UnansweredId);
        };
        let Some((code, detail)) = own_error(answer) else {
            let is_right = order.check(answer).is_ok() && calls > 0;
            self.ids_answered += usize::from(had_id && is_right);
            return (!is_right).then_some(Violation::WrongResponse);
        };
        if had_id {
            *self.errors.entry(code.clone()).or_default() += 1;
        }
        let is_called_unsent =
            detail.contains("not sent") || !answer.header("retry-after").is_empty();
        if order.is_write() && is_called_unsent && calls > 0 && !record.has_repeated {
            return Some(Violation::UntrueError);
        }
        let is_lost = matches!(&*code, "job_lost" | "unknown_id");
        (had_id && is_lost && keeps_every_id).then_some(Violation::LostId)
    }
}

/// The code and the detail of an error that longhold itself has made.
fn own_error(answer: &Answer) -> Option<(String, String)> {
    let problem = answer.json().ok()?;
    let [code, detail] = ["code", "detail"].map(|it| problem[it].as_str().map(String::from));
    code.zip(detail)
        .filter(|_| answer.header("proxy-status").starts_with("longhold"))
}
