//! Generates the client from the compiled protos that the server ships, so that no `protoc` is
//! needed. In a project of your own, copy `protos/` and call `compile_protos`.

use prost::Message;

const DESCRIPTORS: &[u8] = include_bytes!("../../service/dueline_server/api/descriptors.binpb");

fn main() -> std::io::Result<()> {
    tonic_prost_build::configure()
        .build_server(false)
        .compile_fds(Message::decode(DESCRIPTORS)?)
}
