from f2llm_pipeline.cli import main

main()
