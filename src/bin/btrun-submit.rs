fn main() -> std::process::ExitCode {
    btrun::submit_main()
}
