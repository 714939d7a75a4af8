//! An upstream's report of how far a job has come.

use serde::Deserialize;

use super::context::Front;
use super::problem::Problem;
use super::request_body::read_hook_body;
use crate::job::Progress;
use crate::message::{Inbound, place};
use crate::store::Callee;

const LARGEST_REPORT: u64 = 1 << 20;
const LONGEST_MESSAGE: usize = 1024;

#[derive(Deserialize)]
struct Report {
    done: f64,
    total: Option<f64>,
    message: Option<Box<str>>,
}

pub async fn receive(front: &Front, callee: &Callee, body: Inbound) -> Result<(), Problem> {
    let body = read_hook_body(front, body, LARGEST_REPORT, false).await?;
    let (progress, _) = body
        .inspect(&front.engine.budget, |it| parse_report(&it))
        .await?;
    let malformed = |cause| Problem::Malformed(format!("The report cannot be used: {cause}."));
    let reported = front
        .engine
        .store
        .report_progress(callee, progress.map_err(malformed)?);
    reported.await.map_err(|_| Problem::NotWritten)
}

pub fn parse_report(bytes: &[u8]) -> Result<Progress, String> {
    let json = place::json::parse(bytes)?.get();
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
