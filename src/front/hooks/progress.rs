//! An upstream's report of how far a job has come.

use http::request::Parts;
use serde::Deserialize;

use super::body;
use crate::front::context::Front;
use crate::front::problem::Problem;
use crate::job::Progress;
use crate::message::charset::Text;
use crate::message::{Decoded, Fields, Inbound, place};
use crate::store::Callee;

const LARGEST_REPORT: u64 = 1 << 20;
const LONGEST_MESSAGE: usize = 1024;

#[derive(Deserialize)]
struct Report {
    done: f64,
    total: Option<f64>,
    message: Option<Box<str>>,
}

pub async fn receive(
    front: &Front,
    callee: &Callee,
    head: &Parts,
    body: Inbound,
) -> Result<(), Problem> {
    let body = body::read(front, body, LARGEST_REPORT, false).await?;
    let fields = Fields::pack(&head.headers);
    let content = Decoded::from_upstream(&fields, &body, LARGEST_REPORT).await?;
    let parse = move |it: bytes::Bytes| parse_report(&Text::of(fields.content_type(), &it).text);
    let (progress, _) = content.inspect(&front.engine.budget, parse).await?;
    let malformed = |cause| Problem::Malformed(format!("The report cannot be used: {cause}."));
    let reported = front
        .engine
        .store
        .report_progress(callee, progress.map_err(malformed)?);
    reported.await.map_err(|_| Problem::NotWritten)
}

pub fn parse_report(text: &str) -> Result<Progress, String> {
    let json = place::json::parse(text)?.get();
    if !json.starts_with('{') {
        return Err("it is not a JSON object".into());
    }
    let Report {
        done,
        total,
        message,
    } = serde_json::from_str(json).map_err(|it| it.to_string())?;
    if done < 0.0 || total.is_some_and(|it| it < 0.0) {
        return Err("`done` and `total` cannot be negative".into());
    }
    if message
        .as_ref()
        .is_some_and(|it| it.len() > LONGEST_MESSAGE)
    {
        return Err(format!("`message` is longer than {LONGEST_MESSAGE} bytes"));
    }
    Ok(Progress {
        done,
        total,
        message,
    })
}
