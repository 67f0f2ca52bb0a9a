# What the questions need of each language: see `Language`. All of it is model-written, and the examples are invented.
en:
  name: English
  stop_words: >-
    a about after all also am an and any are as at be been before being but by can could d did do does each for from
    get had has have he her here his how i if in into is it its ll m many may me much must my of on or our re s shall she
    should so some t than that the their them then there these they this those to us ve was we were what when where which
    while who whom whose why will with would you your
  pronouns: he she it they his her its their this these those that such both otherwise however then there
  abbreviations: >-
    mr mrs ms dr prof st sr jr no nos vs etc inc ltd co corp dept approx fig figs eq vol p pp ch sec art tel ext est
    min max mt ave rd gen col capt lt sgt rev hon ca cf al jan feb mar apr jun jul aug sep sept oct nov dec mon tue wed
    thu fri sat sun
  starts: [What, How, "", Who, Which, When, "", Where, What, How, "", Can, Is, Why, "", Do]
  about: What about {}?
  declining: I don't know. The documents don't cover that.
  examples:
    - heading: Ferry > Tickets
      text: Bicycles travel for 4 crowns, except on the 7:15 crossing to Skarvoy.
      questions: |
        How much does it cost to take a bike on the ferry?
        Which boat to Skarvoy doesn't allow cycles?
        Can I bring my bicycle on board?
    - heading: Tessaly Observatory
      text: Ines Okoro built the dome in 1911 from copper, since timber had rotted in the sea air.
      questions: |
        Who constructed the observatory's dome?
        In what year was the Tessaly dome put up?
        Why didn't Okoro use wood?
    - heading: Allotments
      text: Tenants must report broken taps to the warden within two days.
      questions: |
        A tap is leaking, who do I tell?
        What's the deadline for reporting a faulty tap?
        Do I need to let anyone know about damaged taps?
    - heading: ""
      question: Are bicycles permitted on the ferry?
      text: Yes, for 4 crowns each way.
      questions: |
        Can I take my bike on the boat?
        Is cycling gear allowed on board?
        What does it cost to bring a bicycle?
    - heading: ""
      question: How do I report a broken tap?
      text: Tell the warden within two days.
      questions: |
        A faucet is leaking, who do I tell?
        What should I do about a faulty tap?
        Where do I go if the water won't turn off?
    - heading: ""
      question: When is the observatory open?
      text: On Fridays, from dusk until midnight.
      questions: |
        What are your visiting hours?
        Which nights can we come and see the stars?
        How late does the observatory stay open?
  uncovered: |
    Is there a swimming pool?
    Can I bring my parrot?
    Who is the chief financial officer?
    What was last year's revenue?
    Do you accept bitcoin?
    How do I book a massage?
    Where is the nearest pharmacy?
    Is there a pension scheme?
    What is the policy on tattoos?
    When is the summer party?
    How many branches are there abroad?
    Do you offer childcare?
    Who designed the logo?
    How much is the relocation bonus?
    Where can I charge my scooter?
    What's the fax number?
  general: |
    Hello!
    What is the capital of Latvia?
    How many sides does an octagon have?
    Thanks, that helps.
    Who wrote Don Quixote?
    Give me a synonym for "quick".
    Which gas makes balloons float?
    What is 14 plus 9?
    Good morning, how are you?
    Where is the Taj Mahal?
    What do pandas eat?
    When did the Berlin Wall fall?
    What is the capital of Uruguay?
    Translate "thank you" into Italian.
    Which planet has the Great Red Spot?
    Who composed the Four Seasons?
    Bye for now.
    What language is spoken in Austria?
    How many strings does a violin have?
    Is a dolphin a mammal?
    What is the opposite of "narrow"?
    Which country is Casablanca in?
    What is the chemical symbol for potassium?
    Name three vegetables.
    What's the capital city of Nepal?
    Who invented the printing press?
    How many months have 31 days?
    What colour is an emerald?
    Can you help me?
    What is the currency of Switzerland?
    Which river flows through Vienna?
    What is 12 times 4?
    What is a young goat called?
    Who was the first emperor of Rome?
    Tell me a short joke.
    Which organ filters the blood?
    On which continent is Bolivia?
    What is the plural of "goose"?
    Which city is the capital of Croatia?
    What is tofu made from?
    How many players are on a volleyball team?
    What does a barometer measure?
    hi there
    Who painted The Scream?
    What is the highest mountain in Africa?
    In which year did the Titanic sink?
    What is the square root of 144?
    Which animal has black and white stripes?
    What is the capital of Senegal?
    What does CPU stand for?
    Can penguins fly?
    Which sea lies between Italy and Albania?
    What is the past tense of "swim"?
    Who discovered radium?
    How many centimetres are in a metre?
    Which fruit is dried to make raisins?
    Suggest a name for a kitten.
    What is the largest island in the Mediterranean?
    Which month comes after September?
    Where do kiwis live?
    What is the capital of Estonia?
    Who wrote Frankenstein?
    What is half of 90?
    Which metal is liquid at room temperature?
de:
  name: German
  stop_words: >-
    aber als am an auch auf aus bei bis das dass dem den der des die ein eine einem einen einer er es für gibt hat haben
    ich im in ist kann man mit muss nach oder sich sie sind um und viel viele vom von wann war warum was welche welcher
    welches wer werden wie wir wird wo wurde zu zum zur
  pronouns: er sie es diese dieser dieses dies dort dabei dafür danach deshalb sein seine ihr ihre sonst
  abbreviations: dr prof nr str bzw ca usw ggf inkl zzgl evtl vgl abs tel hr fr mio mrd max min
  starts: [Was, Wie, Wer, Wann, Wo, Welche, Wie viel, Kann]
  about: Was gilt für {}?
  declining: Das weiß ich nicht. Dazu steht nichts in den Unterlagen.
  examples:
    - heading: Fähre
      text: Fahrräder kosten 4 Kronen, außer auf der Überfahrt um 7:15 Uhr nach Skarvoy.
      questions: |
        Wie teuer ist die Mitnahme eines Rads?
        Auf welchem Schiff nach Skarvoy sind Räder verboten?
        Kann ich mein Fahrrad mitnehmen?
  uncovered: |
    Gibt es ein Schwimmbad?
    Wer hat das Logo entworfen?
    Wo ist die nächste Apotheke?
  general: |
    Hallo!
    Was ist die Hauptstadt von Lettland?
    Vielen Dank.
    Wer schrieb Don Quijote?
es:
  name: Spanish
  stop_words: >-
    a al como cómo con cuál cuándo cuánto cuántos de del dónde el en es está fue hay la las lo los me mi o para por puede
    puedo que qué quién se son su sus un una y
  pronouns: él ella ellos ellas este esta estos estas esto eso su sus allí
  abbreviations: sr sra srta dr dra ud uds núm pág tel aprox etc av art
  starts: [¿Qué, ¿Cómo, ¿Quién, ¿Cuándo, ¿Dónde, ¿Cuál, ¿Cuánto, ¿]
  about: ¿Qué hay de {}?
  declining: No lo sé. Los documentos no tratan de eso.
  examples:
    - heading: Ferri
      text: Las bicicletas viajan por 4 coronas, salvo en la travesía de las 7:15 a Skarvoy.
      questions: |
        ¿Cuánto cuesta llevar una bici en el ferri?
        ¿Qué barco a Skarvoy no admite bicicletas?
        ¿Puedo subir con mi bici?
  uncovered: |
    ¿Hay piscina?
    ¿Quién diseñó el logotipo?
    ¿Dónde está la farmacia más cercana?
  general: |
    ¡Hola!
    ¿Cuál es la capital de Letonia?
    Muchas gracias.
    ¿Quién escribió Don Quijote?
fr:
  name: French
  stop_words: >-
    a à au aux avec ce combien comment d dans de des du elle en est et il je l la le les on ou où par peut pour pourquoi
    puis qu quand que quel quelle quelles quels qui s sa se ses son sont sur t un une y
  pronouns: il elle ils elles ce cet cette ces cela celui celle son sa ses leur leurs sinon
  abbreviations: mme mlle dr pr av bd env etc tél art cf
  starts: [Quel, Comment, Qui, Quand, Où, Quelle, Combien, Est-ce]
  about: Qu'en est-il de {} ?
  declining: Je ne sais pas. Les documents n'en parlent pas.
  examples:
    - heading: Ferry
      text: Les vélos voyagent pour 4 couronnes, sauf sur la traversée de 7 h 15 vers Skarvoy.
      questions: |
        Combien coûte le transport d'une bicyclette ?
        Quel bateau pour Skarvoy refuse les vélos ?
        Est-ce que je peux embarquer avec mon vélo ?
  uncovered: |
    Y a-t-il une piscine ?
    Qui a dessiné le logo ?
    Où est la pharmacie la plus proche ?
  general: |
    Bonjour !
    Quelle est la capitale de la Lettonie ?
    Merci beaucoup.
    Qui a écrit Don Quichotte ?
it:
  name: Italian
  stop_words: >-
    a al alla c che chi come con cosa da dei del della di dove e è gli ha i il in l la le lo nel o per perché posso può
    qual quale quando quanti quanto si sono su un una
  pronouns: lui lei esso essa essi loro questo questa questi queste ciò
  abbreviations: sig dott prof ing avv tel pag ecc art
  starts: [Che, Come, Chi, Quando, Dove, Qual, Quanto, Posso]
  about: Che cosa si sa di {}?
  declining: Non lo so. I documenti non ne parlano.
  examples:
    - heading: Traghetto
      text: Le biciclette viaggiano per 4 corone, tranne sulla corsa delle 7:15 per Skarvoy.
      questions: |
        Quanto costa portare una bici sul traghetto?
        Quale nave per Skarvoy non accetta biciclette?
        Posso salire con la mia bici?
  uncovered: |
    C'è una piscina?
    Chi ha disegnato il logo?
    Dov'è la farmacia più vicina?
  general: |
    Ciao!
    Qual è la capitale della Lettonia?
    Grazie mille.
    Chi ha scritto Don Chisciotte?
pt:
  name: Portuguese
  stop_words: >-
    a ao as com como da das de do dos e é em eu foi há na no o onde os ou para pode por posso qual quando quanto quantos
    que quem são se tem um uma
  pronouns: ele ela eles elas este esta estes estas isso isto esse essa seu sua
  abbreviations: sr sra dr dra prof av pág tel aprox etc art
  starts: [O que, Como, Quem, Quando, Onde, Qual, Quanto, Posso]
  about: O que se sabe sobre {}?
  declining: Não sei. Os documentos não falam disso.
  examples:
    - heading: Balsa
      text: As bicicletas viajam por 4 coroas, exceto na travessia das 7:15 para Skarvoy.
      questions: |
        Quanto custa levar uma bicicleta na balsa?
        Qual barco para Skarvoy não aceita bicicletas?
        Posso embarcar com a minha bicicleta?
  uncovered: |
    Há uma piscina?
    Quem desenhou o logotipo?
    Onde fica a farmácia mais próxima?
  general: |
    Olá!
    Qual é a capital da Letônia?
    Muito obrigado.
    Quem escreveu Dom Quixote?
nl:
  name: Dutch
  stop_words: >-
    aan als bij dat de die een en er heeft het hoe hoeveel ik in is je kan mag met moet naar of om op te van voor waar
    waarom wanneer wat welke wie worden wordt zijn
  pronouns: hij zij ze deze dit dat die daar hun haar anders
  abbreviations: dhr mevr dr prof nr bijv ca enz incl excl tel
  starts: [Wat, Hoe, Wie, Wanneer, Waar, Welke, Hoeveel, Kan]
  about: Hoe zit het met {}?
  declining: Dat weet ik niet. Daarover staat niets in de documenten.
  examples:
    - heading: Veerboot
      text: Fietsen reizen mee voor 4 kronen, behalve op de overtocht van 7:15 naar Skarvoy.
      questions: |
        Hoeveel kost het om een fiets mee te nemen?
        Op welke boot naar Skarvoy mogen geen fietsen?
        Kan mijn fiets mee aan boord?
  uncovered: |
    Is er een zwembad?
    Wie heeft het logo ontworpen?
    Waar is de dichtstbijzijnde apotheek?
  general: |
    Hallo!
    Wat is de hoofdstad van Letland?
    Hartelijk bedankt.
    Wie schreef Don Quichot?
ru:
  name: Russian
  stop_words: а в во где для до есть за и из или к как какая какие какой когда кто ли можно на о от по почему с сколько у что это я
  pronouns: он она оно они его её их это этот эта эти там иначе
  abbreviations: ул им руб тел стр см гг др проф тыс млн
  starts: [Что, Как, Кто, Когда, Где, Какой, Сколько, Можно]
  about: "Что известно на тему: {}?"
  declining: Я не знаю. В документах об этом не сказано.
  examples:
    - heading: Паром
      text: Провоз велосипеда стоит 4 кроны, кроме рейса в 7:15 на Скарвой.
      questions: |
        Сколько нужно заплатить за велосипед на пароме?
        На какой рейс не пускают с велосипедом?
        Можно взять велосипед на борт?
  uncovered: |
    Есть ли бассейн?
    Кто придумал логотип?
    Где ближайшая аптека?
  general: |
    Привет!
    Какая столица у Латвии?
    Большое спасибо.
    Кто написал «Дон Кихота»?
zh:
  name: Chinese
  stop_words: 什么 多少 怎么 如何 哪里 哪个 可以 是什 是多 时候 么时 请问 是否
  pronouns: 他 她 它 这 该 其 此 否则
  starts: ["", 请问, "", 什么, "", 谁, "", 如何]
  about: 关于{}有什么说明？
  declining: 我不知道。文档中没有提到这一点。
  examples:
    - heading: 渡轮
      text: 自行车的运费是4克朗，但7:15开往斯卡沃的班次不载自行车。
      questions: |
        带单车上船要多少钱？
        哪一班船不能带自行车？
        我可以带自行车坐渡轮吗？
  uncovered: |
    有游泳池吗？
    标志是谁设计的？
    最近的药店在哪里？
  general: |
    你好！
    拉脱维亚的首都是哪里？
    非常感谢。
    《堂吉诃德》是谁写的？
ja:
  name: Japanese
  stop_words: です ます すか ませ せん した いつ どこ は何 何で はい くら いく でき きま あり りま
  pronouns: 彼 それ その これ この そこ
  about: "{}について教えてもらえますか？"
  declining: わかりません。資料には記載がありません。
  examples:
    - heading: フェリー
      text: 自転車の運賃は4クローネですが、7時15分のスカルボイ行きには載せられません。
      questions: |
        自転車を船に載せるといくらかかりますか？
        自転車を持ち込めないのはどの便ですか？
        フェリーに自転車で乗れますか？
  uncovered: |
    プールはありますか？
    ロゴをデザインしたのは誰ですか？
    最寄りの薬局はどこですか？
  general: |
    こんにちは！
    ラトビアの首都はどこですか？
    ありがとうございます。
    『ドン・キホーテ』を書いたのは誰ですか？
