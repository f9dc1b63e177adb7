fn main() -> std::process::ExitCode {
    btrun::worker_main()
}
