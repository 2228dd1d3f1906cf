from wsod2_d2.cli.parser import main

if __name__ == "__main__":
    main()
