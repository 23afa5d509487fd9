from rocmdoctor.cli.app import main

main()
