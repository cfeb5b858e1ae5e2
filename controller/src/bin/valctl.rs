fn main() {
    valctl::main()
}
