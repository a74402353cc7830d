"""Runs every example of the README and of docs/. tests/python/fusion/test_fusion_docs.py has those of fusion.md.

Each page's examples run in order, after the names that the page takes for granted. Without a GPU, the CPU stands in.
"""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import fusile
from small_models import floats, model_bytes

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").glob("*.md")) - {ROOT / "docs" / "fusion.md"})]

WITHOUT_GPU = {
    '"cuda"': '"cpu"',
    "--device cuda": "--device cpu",
    ".cuda()": "",
    "torch.cuda.current_stream().cuda_stream": "None",
    "Kind::Cuda": "Kind::Host",
    "{}, stream)": "{})",
}

COMMON = """
import numpy as np, torch, fusile
from fusile import ops
ids = torch.tensor([[1, 2, 3]])
image = np.zeros((1, 3, 224, 224), np.float32)
"""
GIVEN = {
    "decoding": "prompt, next_token = np.array([[1, 2, 3]]), np.array([[4]])",
    "quantization": """
module = torch.nn.Linear(2, 2)
packed, scales = np.zeros((8, 2048), np.uint8), np.ones((8, 32), np.float32)
""",
    "sparse": """
nodes, src, dst, norm = 9, np.arange(9), np.arange(9) // 2, np.ones(9, np.float32)
w, bias = np.ones((128, 4), np.float32), np.ones(4, np.float32)
""",
    "torch": """
import transformers
class Classifier(torch.nn.Linear):
    def forward(self, x, labels=None):
        logits = super().forward(x)
        return logits if labels is None else torch.nn.functional.cross_entropy(logits, labels)
with torch.device("cuda"):
    model, x, labels = Classifier(8, 4), torch.ones(2, 8), torch.tensor([1, 3])
sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2, vocab_size=32)
llm = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).eval()
prompt = {"input_ids": ids, "max_new_tokens": 3}
""",
    "training": 'model, image = fusile.load("resnet.onnx"), fusile.tensor(image)',
}
GIVEN_IN_CPP = """
const std::vector<float> zeros(3 * 224 * 224);
const void* const device_pixels = zeros.data();
const fusile::Array weights = fusile::Array::borrow(zeros.data(), fusile::DType::Float32, {128, 10});
const fusile::Array array = fusile::Array::borrow(zeros.data(), fusile::DType::Float32, {4, 128});
const fusile::Tensor w = fusile::tensor(weights);
"""
DECODER = """(int64[1, n] input_ids, float[1, past, 4] "past.0.key", float[1, past, 4] "past.0.value")
    => (float[1, 1, 4] logits, float[1, all, 4] "present.0.key", float[1, all, 4] "present.0.value") {
    e = Gather(table, input_ids)
    "present.0.key" = Concat <axis = 1> ("past.0.key", e)
    "present.0.value" = Concat <axis = 1> ("past.0.value", e)
    mixed = Mul("present.0.key", "present.0.value")
    logits = ReduceSum(mixed, axes)
}"""

pytestmark = pytest.mark.usefixtures("with_models")


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks_of(page, language)], ids=lambda page: page.stem
    )


def on_the_cpu(code):
    for gpu, cpu in WITHOUT_GPU.items():
        code = code.replace(gpu, cpu)
    return code


def for_this_machine(code):
    return code if torch.cuda.is_available() else on_the_cpu(code)


def test_no_example_is_in_another_language():
    assert {word for page in PAGES for word in re.findall(r"^```(\w+)", page.read_text(), re.M)} == {
        "python",
        "sh",
        "cpp",
    }


@pages_with("python")
def test_python(page):
    Path("gpt2.onnx").write_bytes(model_bytes(DECODER, table=floats(8, 4), axes=np.array([1])))
    Path("model_int8.onnx").symlink_to("model.onnx")
    torch.compiler.reset()
    names = {}
    for code in [COMMON, GIVEN.get(page.stem, ""), *blocks_of(page, "python")]:
        exec(for_this_machine(code), names)
    if isinstance(graph := names.get("g"), fusile.GraphBuilder):
        graph.compile().explain()


@pages_with("sh")
def test_shell(page):
    np.savez("inputs.npz", input_ids=np.array([[1, 2, 3]]))
    for line in "".join(blocks_of(page, "sh")).splitlines():
        program, *arguments = shlex.split(for_this_machine(line), comments=True)
        if program.endswith("fusile"):
            subprocess.run([Path(fusile.__file__).with_name("fusile"), *arguments], check=True)
        elif program == "make":
            # These are what runs the tests, or take hours.
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
        else:
            assert program in ("pip", "cmake"), "test_wheel.py and test_cmake_package.py run only those"


@pages_with("cpp")
def test_cpp(page, prefix):
    (library,) = prefix.glob("lib*/libfusile.so")
    for block in blocks_of(page, "cpp"):
        code = on_the_cpu(block)
        if "int main" not in code:
            headers = "".join(f"#include <fusile/{name}.h>\n" for name in ("extensions", "layers"))
            code = f"{headers}{GIVEN_IN_CPP}int main() {{\n{re.sub('#include.*', '', code)}}}"
        command = [
            "c++",
            "-std=c++20",
            f"-I{prefix}/include",
            "-xc++",
            "-",
            "-xnone",
            library,
            f"-Wl,-rpath,{library.parent}",
        ]
        subprocess.run(command, input=code, text=True, check=True)
        subprocess.run(["./a.out"], check=True)
