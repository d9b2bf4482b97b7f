"""F2LLM has no task column: its trainer goes by the name of each file."""

from fnmatch import fnmatchcase

# How the F2LLM authors' trainer treats each file. The first match counts.
_KNOWN_FILES = {
    "classification": """
        amazon_counterfactual amazon_polarity cola imdb mela nordic_classification_*
        toxic_conversations waimai
    """,
    "clustering": """
        amazon_reviews arxiv_clustering_* bactrianx_* banking77 biorxiv_clustering_* cedr csl
        emotion europarl massive_intent massive_scenario medrxiv_clustering_* mlsum_clustering_*
        mtop_domain mtop_intent reddit_clustering_* ru_sentiment sib200 stackexchange_clustering_*
        thucnews tnews tweet_sentiment_extraction twentynewsgroups xcodeeval_translation
    """,
    "retrieval": """
        amazon_qa anli arguana aya bioasq bq clirmatrix_* cmcqa cmedqav2 cmnli cnn_dm
        codefeedback_* coig coliee cord19 cosqa csn_* dbpedia dureader eli5 esci fever fever_nl
        fiqa gooaq healthcaremagic hotpotqa hotpotqa_nl huatuo_* infinstruct koalpaca
        koalpaca_realqa komagpie lawzhidao lcqmc lcsts llm_retrieval_data m2lingual mailruqa medi2
        medical_flashcards medical_instruction medicalqa_ru medinstruct medmcqa medqa_* medquad
        miracl miracl_* mkqa_* mldr_* mlsum_retrieval_* mmarco_* mnli mqa_* mrtidy mrtidy_* mscinli
        msmarco multialpaca multicpr_* muri natural_questions natural_reasoning nfcorpus
        nordic_retrieval_* nordic_sts_* nordic_text_matching_* oasst2 ocgi ocnli ocr2_* openorca
        paq paracrawl_* parsquad pawsx_* persian_qa pquad procqa pubmedqa qbqtc qqp refgpt
        ru_instruct s2orc_* scifact sentence_compression siberian_dataset simclue snli specter
        squad stackexchange stackexchangedupquestions_* stackoverflow_qa stackoverflowdupquestions
        sts12 sts22 sts22_multilingual stsbenchmark synthetic_text2sql t2ranking triviaqa unpc_*
        webfaq_* webmedqa wikiomnia wildchat xcodeeval_code2code_* xcodeeval_nl2code_* xnli_* xsum
        yahoo_answers
    """,
}


def f2llm_task(source: str) -> str | None:
    for task, patterns in _KNOWN_FILES.items():
        if any(fnmatchcase(source.lower(), pattern) for pattern in patterns.split()):
            return task
    return None
