mod file;
mod settings;
mod support;
