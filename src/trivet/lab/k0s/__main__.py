from trivet.lab.k0s.daemon import main

if __name__ == "__main__":
    main()
