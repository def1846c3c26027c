fn main() -> std::process::ExitCode {
    kubeha_lb::cli::main()
}
