//! Peak memory while a result far larger than that is kept, then collected on a later hop.

use anyhow::{Result, bail};

use crate::client::Connection;
use crate::contestant::Contestant;
use crate::machine::Machine;
use crate::origin::{Origin, noise};
use crate::report::Row;

const BODY_SIZE: usize = 200 << 20;
const ALLOWED_MIB: f64 = 50.0;
const MOST_HOPS: usize = 120;

pub async fn run(machine: &Machine) -> Result<Vec<Row>> {
    let body = noise(BODY_SIZE);
    let origin = Origin::serving(body.clone())?;
    let longhold = Contestant::longhold("hold = '500ms'");
    let proxy = longhold.start(machine, origin.address).await?;

    let mut client = Connection::open(proxy.address).await?;
    let mut response = client.get("/export").await?;
    // The origin answers only after the redirect. Otherwise the result would be streamed, not kept.
    origin.release(1);
    for _ in 0..MOST_HOPS {
        response = client.get(response.expect_redirect()?).await?;
        if response.status == 200 {
            response.expect_body(&body)?;
            origin.expect_calls(1).await?;
            let peak = (longhold.name, proxy.process.peak_resident_mib()?);
            let measure = "peak resident memory, a 200 MiB result collected on a later hop";
            let row = Row::new(measure, "MiB", &[peak, ("allowed", ALLOWED_MIB)]);
            return Ok(vec![row.must_reach(1.0)]);
        }
    }
    bail!("no result after {MOST_HOPS} hops")
}
