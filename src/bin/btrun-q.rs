fn main() -> std::process::ExitCode {
    btrun::queue_main()
}
