fn main() -> std::process::ExitCode {
    boot::cli::main()
}
