#include <fmt/ranges.h>
#include <zlib.h>

#include <random>

#include "certify/certificate.h"
#include "certify/report.h"
#include "certify/requests.h"
#include "certify/score_file.h"
#include "certify/scorer.h"
#include "certify/wording.h"
#include "tests/base/result_testing.h"
#include "tests/base/scratch_folder.h"

namespace kvkeep {
namespace {

using Case = std::pair<const char*, const char*>;

Result<DataSet> data_of(std::string_view text, const DataOptions& options = {}) {
  return read_data_set(ScratchFolder().write("data", text), options);
}

Result<ScoreFile> scores_of(std::string_view text, const std::string& group_by = "") {
  return read_score_file(ScratchFolder().write("scores", text), group_by);
}

// Such as "context: question=answer|answer;".
std::string outline(const DataSet& data) {
  std::string text;
  for (const Document& document : data.documents) {
    text += document.context + ":";
    for (const Question& question : document.questions) {
      text += fmt::format(" {}={};", question.text, fmt::join(question.references, "|"));
    }
  }
  return text;
}

double score_of(const char* scorer, const char* answer, const Question& question) {
  return must(must(named_scorer(scorer)).score(question, answer, "the full answer"));
}

TEST(DataSet, EveryLayoutAndSpellingGivesTheSame) {
  for (const char* text : {
           R"({"context": "C", "input": "q", "answers": ["a"], "dataset": "d", "_id": "1"}
              {"context": "C", "input": "r", "answers": ["7"], "dataset": "d", "_id": "2"})",
           R"({"context": "C", "questions": [{"input": "q", "answers": ["a"]},
                                             {"question": "r", "answer": 7}]})",
           R"({"version": 1.1, "data": [{"title": "T", "paragraphs": [{"context": "C", "qas": [
               {"question": "q", "answers": [{"text": "a", "answer_start": 0}]},
               {"question": "r", "answers": {"text": ["7"]}}]}]}]})",
           R"({"input": "C\nQuestion: q", "outputs": ["a"], "index": 0}
              {"input": "C\nr", "outputs": ["7"], "index": 0})",
           R"({"question": "q", "answers": ["a"], "ctxs": [{"text": "C"}]}
              {"question": "r", "answers": ["7"], "ctxs": [{"text": "C"}]})",
           R"({"messages": [{"role": "system", "content": "C"}, {"role": "user", "content": "q"},
                            {"role": "assistant", "content": "a"}]}
              {"answers": "7", "body": {"messages": [{"role": "developer", "content": "C"},
                {"role": "user", "content": [{"type": "text", "text": "r"}]}]}})",
           ("\xEF\xBB\xBF\r\n[{\"Context\": \"C\", \"INPUT\": \"q\", \"answers\": \"a\"},\r\n\r\n"
            "{\"context\": \"C\", \"input\": \"r\", \"answers\": [7]}]\r\n\r\n"),
           "Context;Question;Answer\r\nC;q;a\r\n;;\r\n\"C\";r;7"}) {
    EXPECT_EQ(outline(must(data_of(text))), "C: q=a; r=7;") << text;
  }
}

TEST(DataSet, ReadsGzipAndRefusesItCutOff) {
  const ScratchFolder folder;
  const std::filesystem::path path = folder.path() / "data.gz";
  gzFile file = gzopen(path.c_str(), "wb");
  gzputs(file, R"({"context": "C", "input": "q", "answers": "a"})");
  gzclose(file);
  EXPECT_EQ(outline(must(read_data_set(path))), "C: q=a;");
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 5);
  EXPECT_TRUE(fails_with(read_data_set(path), ErrorCode::kInvalid, "cut off"));
}

TEST(DataSet, ALogsContextIsAllBeforeItsLastUserTurn) {
  const DataSet data = must(data_of(R"({"messages": [{"role": "system", "content": "S"},
      {"role": "user", "content": "one"}, {"role": "assistant", "content": "1"},
      {"role": "user", "content": "two"}, {"role": "assistant", "content": "2"}]})"));
  EXPECT_EQ(outline(data), "S\n\nuser: one\n\nassistant: 1: two=2;");
  EXPECT_EQ(data.usual_scorer, "agreement");
}

TEST(DataSet, RulerWantsEveryReference) {
  const DataSet data =
      must(data_of(R"({"input": "C\nq?", "answer_prefix": " It is", "outputs": ["X", "y"]})"));
  EXPECT_EQ(outline(data), "C: q? It is=X|y;");
  EXPECT_EQ(score_of(data.usual_scorer.c_str(), "just x", data.documents[0].questions[0]), 0.5);
}

TEST(DataSet, NamesTheLineAndTheField) {
  const std::string good = "{\"context\": \"C\", \"input\": \"q\"}\n\n";
  for (const auto& [row, complaint] :
       {Case{R"({"input": "q"})", R"(line 3: "context" is missing)"},
        {R"({"context": "C", "input": " "})", R"(line 3: "input" is empty)"},
        {R"({"context": ["C"], "input": "q"})", R"(line 3: "context" must be a text)"},
        {R"({"context": "C", "input": "q", "answers": [null]})", R"(line 3: "answers" holds)"},
        {R"({"context": "C", "questions": []})", R"(line 3: "questions" is empty)"},
        {"{\"context\": \"C\", \"questions\": [\n{}]}", R"(line 4: "question" is missing)"},
        {R"({"context": "C", "context": "D"})", R"(line 3: "context" is there twice)"},
        {R"({"context": "C", "Context": "D"})", R"(line 3: "Context" is there twice)"},
        {R"({"context": "C", "input": )", R"(line 3: not valid JSON at or after "input")"},
        {R"({"messages": [{"role": "user", "content": "q"}]})", R"(line 3: "messages" has no)"},
        {"{\"context\": \"caf\xE9\"}", "line 3: not UTF-8"},
        {"null", "line 3: a row must be"}}) {
    EXPECT_TRUE(fails_with(data_of(good + row), ErrorCode::kInvalid, complaint));
  }
  EXPECT_TRUE(fails_with(data_of(std::string(100'000, '[')), ErrorCode::kInvalid, "nested"));
  EXPECT_TRUE(
      fails_with(data_of(good, {"Team"}), ErrorCode::kInvalid, R"(line 1: "team" is missing)"));
  EXPECT_TRUE(fails_with(check_references(must(data_of(good)), must(named_scorer("f1"))),
                         ErrorCode::kInvalid, R"(line 1: "answers" is missing)"));
}

TEST(Requests, ADocumentIsOneRequestInEachGroup) {
  const char* text = "context,question,document,team\nA,1,,x\nA,2,,y\nB,3,s,x\nC,4,s,x\nD,5,,x\n";
  EXPECT_EQ(draw_requests(must(data_of(text)).documents, Unit::kDocument).size(), 3);
  const GroupCounts groups =
      count_groups(draw_requests(must(data_of(text, {"team"})).documents, Unit::kDocument));
  EXPECT_EQ(groups.at("x").requests, 3);
  EXPECT_EQ(groups.at("y").requests, 1);
  const DataSet questions = must(data_of(text, {.questions_only = true}));
  EXPECT_EQ(draw_requests(questions.documents, Unit::kQuestion).size(), 5);
}

TEST(Requests, AnArticleOrAConversationIsOneRequest) {
  for (const char* text : {
           R"({"title": "Set", "data": [
               {"title": "T", "paragraphs": [{"context": "A", "qas": [{"question": "q"}]},
                                             {"context": "B", "qas": [{"question": "q"}]}]},
               {"title": "U", "paragraphs": [{"context": "C", "qas": [{"question": "q"}]}]}]})",
           "title,context,question\nT,A,q\nT,B,q\nU,C,q",
           "title,context,question,conversation_id\nT,A,q,1\nU,B,q,1\nT,C,q,2",
           R"({"question": "q", "ctxs": [{"title": "T", "text": "A"}, {"title": "U", "text": "C"}]}
              {"question": "q", "ctxs": [{"title": "T", "text": "B"}]}
              {"question": "q", "ctxs": [{"title": "U", "text": "C"}]})",
           R"({"messages": [{"role": "user", "content": "A"}, {"role": "user", "content": "q"}]}
              {"messages": [{"role": "user", "content": "A"}, {"role": "user", "content": "q"},
                            {"role": "user", "content": "r"}]}
              {"messages": [{"role": "user", "content": "B"}, {"role": "user", "content": "q"}]})"}) {
    const DataSet data = must(data_of(text));
    EXPECT_EQ(data.documents.size(), 3) << text;
    EXPECT_EQ(draw_requests(data.documents, Unit::kDocument).size(), 2) << text;
  }
}

TEST(DataSet, RefusesAListThatIsWrittenAsText) {
  for (const char* cell : {"['Paris','Lutetia']", "{'text': ['Paris']}"}) {
    EXPECT_TRUE(fails_with(data_of(fmt::format("context;question;answers\nC;q;{}", cell)),
                           ErrorCode::kInvalid, R"(line 2: "answers" looks like a list)"));
  }
  EXPECT_EQ(outline(must(data_of(R"({"context": "C", "input": "q", "answers": ["[1]"]})"))),
            "C: q=[1];");
}

TEST(ScoreFile, RefusesWhatCouldBeMisread) {
  for (const auto& [text, complaint] :
       {Case{"Run 7\n0,1,0\nid,full,a:k4v4\n1,1,1", "line 2: a row of data stands above"},
        {"id;full;a:entries=1,024\n1;1;1", "a comma in a number"},
        {"id,full,a:entries=1,024\n1,1,1", "without commas"},
        {"id,full,a:entries=1.024\n1,1,1", "doesn't give a size"}}) {
    EXPECT_TRUE(fails_with(scores_of(text), ErrorCode::kInvalid, complaint));
  }
}

TEST(ScoreFile, TellsGroupSizesApart) {
  const Grid grid = must(scores_of("id,full,q:k4v4g128,q:k4v4g32\n1,1,1,1")).grid;
  ASSERT_EQ(grid.candidates.size(), 2);
  EXPECT_EQ(grid.candidates[0].policy, "q:k4v4g32");
}

TEST(ScoreFile, TheRoundingOfFloatsIsNoEvent) {
  const ScoreFile file =
      must(scores_of("id,full,a:k4v4\n1,0.800000012,0.699999988\n2,0.8,0.69999"));
  EXPECT_EQ(judge({}, file).findings[0].tally.events, 1);
}

TEST(ScoreFile, TheVerdictSaysWhenDocumentsPoolRows) {
  for (const std::string name : {"document_id", "doc", "context_id", "conversation_id", "note"}) {
    std::string text = fmt::format("id,{},full,a:k4v4\n", name);
    for (int row = 0; row < 120; ++row) text += fmt::format("{},{},1,1\n", row, row / 2);
    const Verdict verdict = judge({}, must(scores_of(text)));
    const bool pooled = name != "note";
    EXPECT_EQ(verdict.total.n, pooled ? 60 : 120);
    EXPECT_EQ(explanation(verdict).find("one from each document") != text.npos, pooled);
    EXPECT_NE(report_html({}, verdict, false).find("favours some documents"), text.npos);
  }
}

TEST(Certificate, HoldsForNoOtherDevicePromptOrCode) {
  const Scope scope{.engine = "kvkeep cpu",
                    .fingerprints = {{"prompt", "1"}, {"policy_code", "2"}}};
  const Certificate certificate{"", "quant:k4v4", {}, scope};
  EXPECT_EQ(find_mismatch(certificate, scope, 0), "");
  for (const auto& [name, reason] : {Case{"prompt", "another chat template"},
                                     {"policy_code", "another version of the policies' code"}}) {
    Scope other = scope;
    other.fingerprints[name] = "3";
    EXPECT_EQ(find_mismatch(certificate, other, 0),
              std::string("the certificate is for ") + reason);
  }
  Scope other = scope;
  other.engine = "kvkeep cuda";
  EXPECT_NE(find_mismatch(certificate, other, 0).find("this is kvkeep cuda"), std::string::npos);
}

TEST(ScoreFile, EverySpellingGivesTheSame) {
  const Digest clean = must(scores_of("id,full,h2o:keep=0.5\n1,1,0.25\n2,0.5,0\n")).digest;
  for (
      const char* text :
      {"\xEF\xBB\xBFID, Full ,H2O:Keep=0.5\r\n\r\n2,.5,0\r\n1,1.0,2.5e-1\r\n,,\r\n",
       "id;question;full;h2o:keep=0.5\n1;Empty, full, or half?;1;0,25\n2;Why;0,5;0",
       "sep=;\nid;full;h2o:keep=0.5\n1;1;0,25\n2;0,5;0",
       "Run 7\r\rid\tfull\th2o:keep=0.5\t\r1\t100%\t25 %\t\r2\t50%\t0%\t\r",
       "\"id\",\"full\",\"h2o:keep=0.5\",note\n1,TRUE,\"0,25\",\"a,\n\"\"b\"\"\"\n2,0.5,false\n",
       R"([{"id": 1, "full": 1, "h2o:keep=0.5": 0.25}, {"id": "2", "Full": "0.5", "h2o:keep=0.5": 0}])"}) {
    EXPECT_EQ(must(scores_of(text)).digest, clean) << text;
  }
  EXPECT_NE(must(scores_of("id,full,h2o:keep=0.5\n1,1,0.25\n2,0.5,0.1\n")).digest, clean);
}

TEST(ScoreFile, NamesTheLineAndTheColumn) {
  for (const auto& [row, complaint] : {Case{"2,d,1,", R"(line 4: "h2o:keep=0.5" is empty)"},
                                       {"2,d,1", R"(line 4: "h2o:keep=0.5" is missing)"},
                                       {"2,d,1,NaN", R"(line 4: "h2o:keep=0.5" is "NaN")"},
                                       {"2,d,85,1", R"(line 4: "full" is "85")"},
                                       {"2,d,-0.1,1", R"(line 4: "full" is "-0.1")"},
                                       {"2,,1,1", R"(line 4: "document" is empty)"},
                                       {"1,d,1,1", R"(line 4: "id" repeats that of line 2)"},
                                       {"2,d,1,0,5", "line 4: 5 cells under a header of 4"},
                                       {"2,d,1,\"1", "line 4: a quotation mark"}}) {
    const std::string text = std::string("id,document,full,h2o:keep=0.5\r\n1,d,1,1\r\n\r\n") + row;
    EXPECT_TRUE(fails_with(scores_of(text), ErrorCode::kInvalid, complaint));
  }
  EXPECT_TRUE(
      fails_with(scores_of("{\"id\": 1, \"full\": 1}\n{\"id\": 2, \"full\": 1, \"a:k4v4\": 1}"),
                 ErrorCode::kInvalid, R"(line 1: "a:k4v4" is missing)"));
  EXPECT_TRUE(fails_with(scores_of("id,full,h2o\n1,1,1"), ErrorCode::kInvalid, "no column"));
}

TEST(ScoreFile, DrawsFromADocumentARowThatCouldDegrade) {
  std::string text = "id,document,full,a:k4v4\n";
  for (int row = 0; row < 500; ++row) {
    text += fmt::format("{},{},{:d},1\n", row, row / 20, row % 20 == 7);
  }
  const Verdict verdict = judge({}, must(scores_of(text)));
  EXPECT_EQ(verdict.total.n, 25);
  EXPECT_EQ(verdict.fallback, Fallback::kTooFewRequests);
}

TEST(Records, DamageGivesAValueOrOneLine) {
  std::mt19937 random(5);
  const std::string_view noise = "{}[]\",:;\n\r\\0a\xC3 ";
  for (int round = 0; round < 500; ++round) {
    std::string text = round % 2 ? "id,full,a:k4v4\n1,\"1\",0.5\n2,1,1\n"
                                 : R"([{"id": 1, "full": 1, "a:k4v4": 0.5, "x": [{}]}])";
    for (int edit = 0; edit < 3; ++edit)
      text[random() % text.size()] = noise[random() % noise.size()];
    const Result<ScoreFile> file = scores_of(text);
    EXPECT_TRUE(file.ok() ? !file->rows.empty() : file.error().message.find('\n') == text.npos)
        << text;
  }
}

TEST(Scorers, GiveKnownValues) {
  EXPECT_DOUBLE_EQ(token_f1("The Eiffel Tower, in Paris.", "Eiffel Tower"), 2.0 / 3);
  EXPECT_DOUBLE_EQ(token_f1("well-known", "well known"), 0);
  EXPECT_DOUBLE_EQ(token_f1("cat cat dog", "cat dog dog"), 2.0 / 3);
  EXPECT_DOUBLE_EQ(token_f1("café on May 18", "cafe\u0301 on May\u00a018"), 1);
  const Question question{.references = {"police killed the gunman", "RÖNTGEN"}};
  EXPECT_EQ(score_of("exact", "The Röntgen!", question), 1);
  EXPECT_EQ(score_of("exact", "Wilhelm Röntgen", question), 0);
  EXPECT_EQ(score_of("substring", "Wilhelm Röntgen", question), 1);
  EXPECT_EQ(score_of("rouge-l", "police kill the gunman", question), 0.75);
  EXPECT_EQ(score_of("rouge-l", "the gunman kill police", question), 0.5);
  EXPECT_EQ(score_of("agreement", "A full answer.", question), 1);
  EXPECT_EQ(score_of("agreement", "", question), 0);
}

TEST(ScorerCommand, GetsTheTextAsJsonOnItsInput) {
  const ScratchFolder folder;
  const std::filesystem::path seen = folder.path() / "seen";
  const Scorer scorer = command_scorer("cat > " + seen.string() + "; echo 0.5");
  const Question question{.id = "7", .text = "$(echo q)", .references = {"a", "b"}};
  EXPECT_EQ(must(scorer.score(question, "\"; exit 1\n", "f")), 0.5);
  EXPECT_EQ(
      contents_of(seen),
      R"json({"id": "7", "question": "$(echo q)", "answer": "\"; exit 1\n", "full_answer": "f", )json"
      "\"references\": [\"a\", \"b\"]}\n");
}

TEST(ScorerCommand, AFailureIsNeverAScore) {
  const auto run = [](const char* command) { return command_scorer(command).score({9}, "", ""); };
  EXPECT_TRUE(
      fails_with(run("echo 1; exit 3"), ErrorCode::kIo, "status 3, for the question on line 9"));
  EXPECT_TRUE(fails_with(run("echo good"), ErrorCode::kInvalid, "not a score"));
  EXPECT_TRUE(fails_with(run("true"), ErrorCode::kInvalid, "is empty"));
  EXPECT_TRUE(fails_with(run("kill $$"), ErrorCode::kIo, "died of signal 15"));
  EXPECT_TRUE(fails_with(command_scorer("echo 1; sleep 600 | cat", 1).score({9}, "", ""),
                         ErrorCode::kIo, "took over 1 s"));
}

}  // namespace
}  // namespace kvkeep
