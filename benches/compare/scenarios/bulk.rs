//! CPU per GiB of large responses, streamed.

use anyhow::Result;

use crate::contestant::Contestant;
use crate::machine::Machine;
use crate::origin::noise;
use crate::quick_origin::QuickOrigin;
use crate::report::Row;
use crate::rounds::medians;
use crate::wrk::Load;

const BODY_SIZE: usize = 16 << 20;
/// The peers' default buffers, 4 to 16 KiB, would make them far dearer than they need be.
const BUFFER: usize = 256 << 10;
const GIB: f64 = (1 << 30) as f64;

pub async fn run(machine: &Machine) -> Result<Vec<Row>> {
    let body = noise(BODY_SIZE);
    let load = Load {
        path: "/large",
        upload: None,
        body: &body,
        connections: 4,
    };
    let origin = QuickOrigin::start(machine).await?;
    origin.publish(&body)?;

    let unbuffered =
        format!("proxy_buffering off; proxy_buffer_size {BUFFER}; proxy_buffers 4 {BUFFER};");
    let haproxy = Contestant::haproxy().set("global", format!("tune.bufsize {BUFFER}"));
    let contestants = [
        Contestant::longhold("mode = 'pass'"),
        Contestant::nginx().set("location", unbuffered),
        haproxy.clone(),
        (haproxy.named("HAProxy with splice"))
            .set("global", format!("tune.pipesize {BUFFER}"))
            .set("proxy", "option splice-response"),
    ];
    let [longhold, nginx, haproxy, spliced] = medians(3, contestants, async |each| {
        let proxy = each.start(machine, origin.address()).await?;
        load.warm_up(&proxy, &origin).await?;
        let outcome = load.run(&proxy, &origin, 1).await?;
        Ok(outcome.cpu.as_secs_f64() * 1e3 / (outcome.bytes as f64 / GIB))
    })
    .await?;

    let measure = "CPU per GiB of large responses in `pass` mode";
    let copying = Row::new(measure, "ms", &[longhold, nginx, haproxy]);
    let measure = "the same, beside a proxy that splices too";
    Ok(vec![
        copying.must_reach(1.25).aim(1.0),
        Row::new(measure, "ms", &[longhold, spliced])
            .must_reach(1.5)
            .aim(1.0),
    ])
}
