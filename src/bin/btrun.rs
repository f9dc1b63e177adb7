fn main() -> std::process::ExitCode {
    btrun::btrun_main()
}
