from trivet.lab.kubernetes.init import leave_init_behind

if __name__ == "__main__":
    leave_init_behind()

    from trivet.lab.linux.main import main

    main()
