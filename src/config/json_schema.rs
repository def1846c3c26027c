//! The config's JSON Schema, and how to read its rules.

use serde_json::{Map, Value as Json};

use super::Config;

pub fn json_schema() -> Json {
    let mut settings = schemars::generate::SchemaSettings::draft07();
    settings.inline_subschemas = true;
    let mut schema = settings.into_generator().into_root_schema_for::<Config>();
    schema.insert("title".into(), "kubeha-lb config".into());
    schema.to_value()
}

/// The schema of `T`, given that of `Option<T>`.
pub(super) fn without_null(schema: &Json) -> &Json {
    schema["anyOf"].get(0).unwrap_or(schema)
}

pub(super) fn allows(schema: &Json, kind: &str) -> bool {
    schema["type"] == kind || strings(&schema["type"]).any(|allowed| allowed == kind)
}

pub(super) fn strings(list: &Json) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Json::as_str)
}

pub(super) fn keys(schema: &Json) -> impl Iterator<Item = &str> {
    let properties = schema["properties"].as_object();
    properties
        .into_iter()
        .flat_map(Map::keys)
        .map(String::as_str)
}
