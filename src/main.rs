fn main() -> std::process::ExitCode {
    kubeha_lb::sys::restrict_name_lookup();
    kubeha_lb::cli::main()
}
