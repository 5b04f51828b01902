use anyhow::Result;
pub fn page() -> Result<String> {
    Ok(String::new())
}
