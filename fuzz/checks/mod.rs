//! What must hold of each parser for any input. The targets in `fuzz/targets/` call these checks,
//! and `cargo test` runs them on the files in `fuzz/seeds/`.
//!
//! This folder is compiled as `front::fuzz`, so that the checks can call private functions.

mod batch;
mod callbacks;
mod cookies;
#[cfg(test)]
mod findings;
mod forwarding;
mod ids;
mod input;
mod prefer;
mod requests;
mod responses;

pub use batch::batch;
pub use callbacks::callbacks;
pub use cookies::cookies;
pub use forwarding::forwarding;
pub use ids::ids;
pub use prefer::prefer;
pub use requests::requests;
pub use responses::responses;

#[test]
fn every_check_passes_on_its_seeds() {
    let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds");
    for (name, check) in [
        ("batch", batch as fn(&[u8])),
        ("callbacks", callbacks),
        ("cookies", cookies),
        ("forwarding", forwarding),
        ("ids", ids),
        ("prefer", prefer),
        ("requests", requests),
        ("responses", responses),
    ] {
        for seed in seeds.join(name).read_dir().unwrap() {
            let path = seed.unwrap().path();
            println!("{}", path.display());
            check(&std::fs::read(path).unwrap());
        }
    }
}
