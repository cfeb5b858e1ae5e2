//! What was measured of outputs, as JSON under a key and a version.

use std::collections::HashMap;

use anyhow::Result;

use super::{Store, to_json};

impl Store {
    /// Those of `keys` that are here.
    pub async fn measurements(&self, version: u32, keys: &[String]) -> Result<HashMap<String, String>> {
        if keys.is_empty() {
            return Ok(HashMap::new());
        }
        let select = "SELECT key, json FROM measurements WHERE version = ? AND key IN (SELECT value FROM json_each(?))";
        let rows = sqlx::query_as(select).bind(version).bind(to_json(&keys)).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().collect())
    }

    pub async fn add_measurements(&self, version: u32, rows: &[(String, String)]) -> Result<()> {
        if !rows.is_empty() {
            self.check_writable()?;
            let insert = "INSERT OR REPLACE INTO measurements SELECT value ->> 0, ?, value ->> 1 FROM json_each(?)";
            sqlx::query(insert).bind(version).bind(to_json(&rows)).execute(&self.pool).await?;
        }
        Ok(())
    }
}
