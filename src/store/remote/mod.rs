pub fn open(_: &super::address::Url, _: super::entry::Token) -> anyhow::Result<Box<dyn super::Store>> {
    anyhow::bail!("not yet")
}
