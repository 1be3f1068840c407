// Answers each line of standard input, a JSON request, with GitHub's own libraries:
//   {"parse": TEXT}                              -> the parser's errors
//   {"evaluate": [TEXT, ...], "context": {...}}  -> each text with its ${{ }} evaluated
import { createInterface } from "node:readline";
import { Evaluator, Lexer, Parser, data } from "@actions/expressions";
import { NoOperationTraceWriter, convertWorkflowTemplate, parseWorkflow } from "@actions/workflow-parser";

const EXPRESSION = /\$\{\{((?:'[^']*'|[^'])*?)\}\}/g;

async function parse(content) {
  const result = parseWorkflow({ name: "workflow.yml", content }, new NoOperationTraceWriter());
  if (result.value) await convertWorkflowTemplate(result.context, result.value);
  return result.context.errors.getErrors().map((error) => error.message);
}

function evaluate(texts, context) {
  const values = JSON.parse(JSON.stringify(context), data.reviver);
  const one = (code) => {
    const tree = new Parser(new Lexer(code).lex().tokens, Object.keys(context), []).parse();
    return new Evaluator(tree, values).evaluate().coerceString();
  };
  return texts.map((text) => text.replace(EXPRESSION, (_, code) => one(code)));
}

(async () => {
  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    const answer = "parse" in request ? await parse(request.parse) : evaluate(request.evaluate, request.context);
    console.log(JSON.stringify(answer));
  }
})();
