from safepark_server.main import main

main()
